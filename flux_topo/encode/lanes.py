"""The lane types of a cluster.

A request can name only one vertex type, so a type must mean the right thing on every kind of node:
``lane-1g-8c`` is, on each, the most local place for a slot of up to 1 GPU and 8 cores. The layout
is a pure function of R with its labels. The encoder and the rewrite each work it out, and compare
digests through Fluxion, so what a label of one version yields must never change.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

from flux_topo.encode.places import (
    NO_DOMAIN,
    Lane,
    Place,
    balanced,
    narrow_lanes,
    places_of,
    wide_lanes,
)
from flux_topo.model.label import LANE_SETS, Label
from flux_topo.model.nodeclass import ClassGpu, NodeClass
from flux_topo.model.resources import Kind, ResourceSet

#: The type of the lanes that are whole domains.
DOMAIN = "numanode"
#: Bounds the graph of a cluster with many kinds of node. The narrowest types are the ones kept.
MAX_TYPES = 128

#: The lanes of one type, on each kind of node that has any.
LaneType = Mapping[Kind, tuple[Lane, ...]]
_Places = Mapping[Kind, list[Place]]


@dataclass(frozen=True)
class Layout:
    #: By vertex type. Empty when R has no graph.
    types: Mapping[str, LaneType]

    @cached_property
    def digest(self) -> str:
        content = [
            (name, sorted((*kind, *map(tuple, lanes)) for kind, lanes in by_kind.items()))
            for name, by_kind in self.types.items()
        ]
        return f"{zlib.crc32(repr(content).encode()):08x}"


def layout_of(resources: ResourceSet) -> Layout:
    return _layout(tuple(sorted(resources.kinds)))


def is_lane(vertex_type: str) -> bool:
    return vertex_type == DOMAIN or vertex_type.startswith("lane-")


def foreign_types(vertices: Iterable[Any]) -> set[str]:
    """The types among JGF vertices, such as ssd, that our graph in their place would lose."""
    types = {vertex["metadata"]["type"] for vertex in vertices}
    return {
        name for name in types - {"cluster", "rack", "node", "core", "gpu"} if not is_lane(name)
    }


def has_own_nic(node: NodeClass, gpu: ClassGpu) -> bool:
    return any(nic.fast and nic.domain == gpu.domain for nic in node.nics)


@lru_cache(maxsize=8)
def _layout(kinds: tuple[Kind, ...]) -> Layout:
    sets = [Label.parse(kind.label).lanes for kind in kinds if kind.label]
    lane_set = max(sets, key=LANE_SETS.index, default="none")
    if lane_set == "none":
        return Layout({})
    true = {kind: places_of(kind) for kind in kinds}
    types: dict[str, LaneType] = {
        DOMAIN: {
            kind: tuple(
                Lane(p.cores, tuple(sorted(p.gpus)))
                for p in places
                if p.cores and p.domain != NO_DOMAIN
            )
            for kind, places in true.items()
        }
    }
    candidates = []
    for suffix, places, width in _flavours(true, lane_set):
        found = list(_by_shape(places, width))
        candidates += [(suffix, by_kind) for by_kind in _undominated(found)]
    # A stable sort: within a span the plain flavour comes first, and so gives the name.
    candidates.sort(key=lambda pair: _span(pair[1]))
    for suffix, by_kind in candidates:
        if len(types) < MAX_TYPES and not _is_redundant(by_kind, types, true):
            name = "lane-{1}g-{0}c{2}".format(*_size(by_kind), suffix)
            while name in types:
                name += "x"  # Not a number: a vertex's name is its type and its own number.
            types[name] = by_kind
    return Layout(types)


def _span(by_kind: LaneType) -> int:
    return max(lanes[0].span for lanes in by_kind.values())


def _size(by_kind: LaneType) -> tuple[int, int]:
    """The cores and GPUs of the largest slot that every lane holds."""
    lanes = [lane for lanes in by_kind.values() for lane in lanes]
    return min(len(lane.cores) for lane in lanes), min(len(lane.gpus) for lane in lanes)


def _flavours(true: _Places, lane_set: str) -> Iterator[tuple[str, _Places, str]]:
    """Each way to restrict the GPUs: a suffix for its types, its places, and its lane set."""
    classes = {kind: node for kind in true if (node := kind.node_class)}
    flat = {kind: places for kind, places in true.items() if kind not in classes}

    def only(admit: Callable[[NodeClass, ClassGpu], bool]) -> _Places:
        return {kind: places_of(kind, partial(admit, node)) for kind, node in classes.items()}

    def lending(places: _Places) -> _Places:
        return {kind: balanced(kind, found) for kind, found in places.items()}

    flavours = [
        ("", true, lane_set),
        ("-any", lending(true), "none"),
        ("-small", {**flat, **only(lambda _, gpu: not gpu.kept)}, "none"),
        ("-nic", only(has_own_nic), "none"),
    ]
    # On a node with two models a lane is the only way to one of them, so every shape needs one.
    mixed = [pools for node in classes.values() if len(pools := {g.pool for g in node.gpus}) > 1]
    for pool in sorted(set().union(*mixed)):
        inside, outside = (only(partial(_is_in, pool, wanted)) for wanted in (True, False))
        flavours += (
            ("-pool", lending(inside), "full"),
            ("-pool", lending({**flat, **outside}), "full"),
        )
    seen: list[_Places] = []
    for suffix, places, width in flavours:
        if places not in seen:
            seen.append(places)
            yield suffix, places, width


def _is_in(pool: str, wanted: bool, node: NodeClass, gpu: ClassGpu) -> bool:
    return (gpu.pool == pool) == wanted


def _by_shape(places: _Places, lane_set: str) -> Iterator[LaneType]:
    """The lanes that each slot shape calls for. Only the shapes at which they change are tried."""
    gpus = 1
    while by_kind := _lanes(places, 1, gpus, lane_set):
        most_gpus = _size(by_kind)[1]
        while by_kind:
            yield by_kind
            cores, held = _size(by_kind)
            most_gpus = min(most_gpus, held)
            by_kind = _lanes(places, cores + 1, gpus, lane_set)
        gpus = most_gpus + 1


def _undominated(found: list[LaneType]) -> Iterator[LaneType]:
    """Drops a wide type when another has as many lanes, as narrow, that hold more."""

    def outline(by_kind: LaneType) -> object:
        return {kind: (len(lanes), lanes[0].span) for kind, lanes in by_kind.items()}

    sized = [(by_kind, outline(by_kind), _size(by_kind)) for by_kind in found]
    for by_kind, own, (cores, gpus) in sized:
        if _span(by_kind) == 1 or not any(
            other == own and size != (cores, gpus) and size[0] >= cores and size[1] >= gpus
            for _, other, size in sized
        ):
            yield by_kind


def _lanes(places: _Places, cores: int, gpus: int, lane_set: str) -> LaneType:
    by_kind = {}
    for kind, found in places.items():
        lanes = narrow_lanes(found, cores, gpus)
        if not lanes and lane_set != "none":
            lanes = wide_lanes(found, cores, gpus)
        if lanes and (lane_set != "lean" or _is_cheap(found, lanes[0])):
            by_kind[kind] = lanes
    return by_kind


def _is_cheap(places: list[Place], lane: Lane) -> bool:
    """A lean graph joins a domain to a neighbour without GPUs, and has nothing wider."""
    return lane.span <= 2 and any(set(lane.gpus) <= set(place.gpus) for place in places)


def _is_redundant(by_kind: LaneType, types: Mapping[str, LaneType], true: _Places) -> bool:
    """Whether a request gets as much from no lane at all, or from a type that exists."""
    if all(
        lanes[0].span == len(true[kind]) and sum(len(x.gpus) for x in lanes) == len(kind.gpus)
        for kind, lanes in by_kind.items()
    ):
        return True
    cores, gpus = _size(by_kind)
    return any(
        all(
            lanes == tuple(lane for lane in other.get(kind, ()) if lane.holds(cores, gpus))
            for kind, lanes in by_kind.items()
        )
        for other in types.values()
    )
