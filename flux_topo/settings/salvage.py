"""What holds while the site's file has an error: no job stops, and no guarantee lapses."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from flux_topo.errors import InputError
from flux_topo.files import read_text
from flux_topo.settings import PoolSettings, QueueSettings, Settings, find_settings

#: A pool, by its table or by the form of its name, or a queue.
_SUBJECT = re.compile(r"(?:\bpools\W+|\b(?=[a-z]+-[\w-]+gb\b))([\w-]+)|\bqueues\W+([\w-]+)", re.I)
_STRICT = {"single": "single-numa-node", "restr": "restricted"}


def salvaged(last_good: Settings) -> Settings:
    """`last_good`, with any reservation or strict policy that the file may mean to add."""
    try:
        text = read_text(find_settings() or os.devnull, may_be_empty=True, errors="replace")
    except InputError:
        return last_good
    pools, queues = dict(last_good.pools), dict(last_good.queues)
    placement = last_good.placement
    pool = queue = None
    for line in re.sub("#.*", "", text).splitlines():
        subject = _SUBJECT.search(line)
        if subject or line.lstrip().startswith(("[", "placement")):
            pool, queue = subject.groups() if subject else (None, None)
        if pool and re.search(r"reserv(?!ed\W+false)", line.lower()):
            pools[pool.lower()] = replace(pools.get(pool.lower(), PoolSettings()), reserved=True)
        for start, policy in _STRICT.items():
            if not re.search(rf"[=:]\W*{start}", line.lower()):
                continue
            if queue:
                queues[queue] = QueueSettings(policy)
            else:
                placement = replace(placement, policy=policy)
    return replace(last_good, pools=pools, queues=queues, placement=placement)
