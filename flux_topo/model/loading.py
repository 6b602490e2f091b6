"""Read R from a file without keeping its graph, which would take gigabytes."""

from __future__ import annotations

from typing import Any

from flux_topo.files import MAX_LARGE_FILE, StrPath, display_name, read_text
from flux_topo.jsonstream import Keys, parse_in_batches
from flux_topo.model.resources import ResourceSet

_GRAPH_LISTS: list[Keys] = [
    (*above, "graph", key) for above in ((), ("scheduling",)) for key in ("nodes", "edges")
]


def read_resources(path: StrPath) -> ResourceSet:
    name = display_name(path)
    return ResourceSet.from_json(parse_without_graph(read_text(path, MAX_LARGE_FILE), name), name)


def parse_without_graph(text: str, name: str) -> Any:
    """JSON that came from `name`, with the vertices and edges of any graph left out."""
    return parse_in_batches(text, name, dict.fromkeys(_GRAPH_LISTS, lambda batch, first: None))
