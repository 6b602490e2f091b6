"""Read R from a file without keeping its graph, which would take gigabytes."""

from __future__ import annotations

from typing import Any

from flux_topo.files import MAX_LARGE_FILE, StrPath, display_name, read_text
from flux_topo.jsonstream import Keys, Sink, parse_in_batches
from flux_topo.model.resources import ResourceSet

_GRAPH_LISTS: list[Keys] = [
    (*above, "graph", key) for above in ((), ("scheduling",)) for key in ("nodes", "edges")
]


def _discard(batch: list[Any], first: int) -> None:
    pass


def read_resources(path: StrPath) -> ResourceSet:
    name = display_name(path)
    return ResourceSet.from_json(parse_without_graph(read_text(path, MAX_LARGE_FILE), name), name)


def parse_without_graph(text: str, name: str, vertices: Sink = _discard) -> Any:
    """JSON that came from `name`. The vertices of any graph go to `vertices`, its edges nowhere."""
    sinks = {keys: vertices if keys[-1] == "nodes" else _discard for keys in _GRAPH_LISTS}
    return parse_in_batches(text, name, sinks)
