"""The names under which an exported job history has each field of a job."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

#: Jobs as a file has them, each with its place for messages, such as "line 3".
Records = Iterator[tuple[str, Any]]

# The best name comes first. They are spelled as `fold` returns them.
_FIELDS = {
    "hosts": ("nodelist", "hostlist", "hosts", "host", "hostname", "hostnames", "node"),
    "result": ("result", "status", "st", "state", "success"),
    "user": ("userid", "uid", "username", "user"),
    "name": ("name", "jobname"),
    "id": ("jobid", "jobidraw", "id", "job"),
    "end": ("tinactive", "end", "endtime", "tcleanup", "tsubmit"),
}


def fold(word: str) -> str:
    """Return `word` in lower case, with only its letters and digits."""
    return re.sub(r"[^a-z0-9]", "", word.lower())


@lru_cache(1024)
def columns_by_field(keys: tuple[str, ...]) -> Mapping[str, list[str]]:
    """Return the `keys` that can give each field, the best first."""
    folded = {fold(key): key for key in keys}
    return {field: [folded[n] for n in names if n in folded] for field, names in _FIELDS.items()}


def is_header(cells: Iterable[str]) -> bool:
    """Return whether `cells` name the two required fields."""
    columns = columns_by_field(tuple(cells))
    return bool(columns["hosts"] and columns["result"])
