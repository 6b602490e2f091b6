"""Read R from a file without keeping its graph, which would take gigabytes."""

from __future__ import annotations

from typing import Any

from flux_topo.files import MAX_LARGE_FILE, StrPath, display_name, parse_json, read_text
from flux_topo.jsonstream import Keys, Sink, parse_in_batches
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
    return ResourceSet.from_json(document, name)


def _drop_vertex_or_edge(value: dict[str, Any]) -> dict[str, Any] | None:
    is_edge = len(value) == 2 and "source" in value and "target" in value
    return None if is_edge or isinstance(value.get("metadata"), dict) else value


def parse_without_graph(text: str, name: str, vertices: Sink = _discard) -> Any:
    """Parse JSON from `name`. Pass the vertices of its graph to `vertices`, and drop the edges."""
    sinks = {keys: vertices if keys[-1] == "nodes" else _discard for keys in _GRAPH_LISTS}
    return parse_in_batches(text, name, sinks)
