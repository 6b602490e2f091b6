"""Read R from a file without keeping its graph, which would take gigabytes."""

from __future__ import annotations

import contextlib
import json
import re
from typing import Any

from flux_topo.files import MAX_LARGE_FILE, StrPath, display_name, parse_json, read_text
from flux_topo.jsonstream import Keys, Sink, parse_in_batches
from flux_topo.model import class_table
from flux_topo.model.resources import ResourceSet

_GRAPH_LISTS: list[Keys] = [
    (*above, "graph", key) for above in ((), ("scheduling",)) for key in ("nodes", "edges")
]


def _discard(batch: list[Any], first: int) -> None:
    pass


def read_resources(path: StrPath) -> ResourceSet:
    """Read the R in `path`. rc1 calls this in Flux's Python, so it uses the standard library."""
    name = display_name(path)
    document = parse_json(read_text(path, MAX_LARGE_FILE), name, _drop_vertex_or_edge)
    return ResourceSet.from_json(class_table.completed(document), name)


def read_table(path: StrPath, tag: str) -> class_table.Table | None:
    """Return the class table `tag` from the R or graph in `path`, and parse nothing else."""
    text = read_text(path, MAX_LARGE_FILE)
    for key in re.finditer(rf'"{class_table.KEY}"\s*:\s*(?=\{{)', text):
        with contextlib.suppress(ValueError):
            table: class_table.Table = json.JSONDecoder().raw_decode(text, key.end())[0]
            if table.get("tag") == tag:
                return table
    return None


def _drop_vertex_or_edge(value: dict[str, Any]) -> dict[str, Any] | None:
    is_edge = len(value) == 2 and "source" in value and "target" in value
    return None if is_edge or isinstance(value.get("metadata"), dict) else value


def parse_without_graph(text: str, name: str, vertices: Sink = _discard) -> Any:
    """Parse JSON from `name`. Pass the vertices of its graph to `vertices`, and drop the edges."""
    sinks = {keys: vertices if keys[-1] == "nodes" else _discard for keys in _GRAPH_LISTS}
    return class_table.completed(parse_in_batches(text, name, sinks))
