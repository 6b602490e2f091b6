"""The vertices and edges under one node, which all nodes of its kind share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from flux_topo.encode.lanes import DOMAIN, Layout
from flux_topo.encode.places import Lane
from flux_topo.model import idset
from flux_topo.model.nodeclass import NodeClass
from flux_topo.model.resources import Kind


class Vertex(NamedTuple):
    type: str
    id: int


NODE = Vertex("node", 0)


class Blueprint(NamedTuple):
    #: With their properties, NODE first. Fluxion's default policy tries later vertices first.
    vertices: Mapping[Vertex, Mapping[str, str]]
    edges: list[tuple[Vertex, Vertex]]


def blueprint_of(kind: Kind, layout: Layout) -> Blueprint:
    node = kind.node_class
    vertices: dict[Vertex, Mapping[str, str]] = {NODE: {}}
    for core in _in_order_of_need(kind):
        vertices[Vertex("core", core)] = {}
    for gpu in kind.gpus:
        vertices[Vertex("gpu", gpu)] = _gpu_properties(node, gpu) if node else {}
    # The stock edges come first. Fluxion counts all that it reaches through an allocated vertex
    # as allocated, and visits each vertex once.
    edges = [(NODE, leaf) for leaf in list(vertices)[1:]]
    for name, by_kind in layout.types.items():
        # A GPU gets a second share out only when every GPU of the node has one out.
        for i, lane in sorted(enumerate(by_kind.get(kind, ())), key=lambda x: _share(node, x[1])):
            vertex = Vertex(name, i)
            vertices[vertex] = _domain_properties(node, lane) if node and name == DOMAIN else {}
            edges.append((NODE, vertex))
            edges.extend((vertex, Vertex("core", core)) for core in lane.cores)
            edges.extend((vertex, Vertex("gpu", gpu)) for gpu in lane.gpus)
    return Blueprint(vertices, edges)


def _in_order_of_need(kind: Kind) -> list[int]:
    """Cores with no GPU beside them come last, so that jobs without GPUs take those first."""
    node = kind.node_class
    if node is None:
        return list(kind.cores)
    homes = {node.gpu_by_id[gpu].domain for gpu in kind.gpus}
    return sorted(kind.cores, key=lambda core: node.domain_of_core.get(core) not in homes)


def _share(node: NodeClass | None, lane: Lane) -> int:
    """Which share of its GPU the lane has."""
    return node.gpu_by_id[lane.gpus[0]].ids.index(lane.gpus[0]) if node and lane.gpus else 0


def _gpu_properties(node: NodeClass, gpu_id: int) -> dict[str, str]:
    gpu = node.gpu_by_id[gpu_id]
    properties = {"pci": str(gpu.identity.pci)}
    if gpu.identity.partition is not None:
        properties["partition"] = str(gpu.identity.partition)
    if len(gpu.ids) > 1:
        properties["share"] = str(gpu.ids.index(gpu_id))
    return properties


def _domain_properties(node: NodeClass, lane: Lane) -> dict[str, str]:
    return {"numa": idset.encode(node.domains[node.domain_of_core[lane.cores[0]]].numa)}
