"""The forms in which Fluxion can be asked for a shape, and where each has room."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from flux_topo.encode.lanes import Layout, has_own_nic
from flux_topo.encode.places import Lane, narrow_lanes, places_of, wide_lanes
from flux_topo.model.resources import Kind
from flux_topo.rewrite.pools import Access, gpus_of
from flux_topo.rewrite.request import Shape

#: Ranks by kind.
Nodes = Mapping[Kind, frozenset[int]]


class Form(NamedTuple):
    """``[node >] slot > [lane >] {core, gpu}``."""

    shape: Shape
    #: The lane type. None for no lane.
    lane: str | None
    #: The slots that one empty node has room for, for each kind that may run the job.
    room: Mapping[Kind, int]
    #: Kinds on which Fluxion could find room that the job must not have.
    unfit: frozenset[Kind]
    #: The most domains that one of its slots may lie in, for each kind in `room`.
    spans: Mapping[Kind, int]
    #: No GPU is lent cores from outside its lane's domains.
    local: bool = True

    def count(self, nodes: Nodes) -> int:
        """How many of `nodes` it can use."""
        return sum(len(nodes.get(kind, ())) for kind in self.room)

    def capacity(self, nodes: Nodes) -> int:
        return sum(len(nodes.get(kind, ())) * room for kind, room in self.room.items())

    def fits(self, nodes: Nodes) -> bool:
        if self.shape.nodes:
            return self.count(nodes) >= self.shape.nodes
        return self.capacity(nodes) >= self.shape.slots


@dataclass(frozen=True)
class Search:
    """Finds forms that fit on `nodes` when they are empty, and that give only suitable GPUs."""

    layout: Layout
    nodes: Nodes
    access: Access
    #: The most nodes that may be named for a shape that names none.
    node_limit: int | None = None
    nic: bool = False
    #: Stay out of the domains that are kept for large jobs.
    small: bool = False
    #: The most domains for a slot. With it, nodes without topology and lent cores will not do.
    max_span: int | None = None

    def plain(self, shape: Shape) -> Form | None:
        """`shape` as it stands, on the nodes where whatever Fluxion picks will do."""
        room, spans, unfit = {}, {}, set()
        for kind in self.nodes:
            places = places_of(kind)
            spans[kind] = max(len(places), 1)
            slots = _slots_on(kind, shape)
            if slots < (shape.slots if shape.nodes else 1):
                continue
            if self._plain_suits(kind, shape, spans[kind]):
                room[kind] = slots
            else:
                unfit.add(kind)
        form = Form(shape, None, room, frozenset(unfit), {kind: spans[kind] for kind in room})
        return form if form.fits(self.nodes) else None

    def whole(self, shape: Shape) -> Form | None:
        """Each slot in one lane, of the type on the most nodes, narrowest and most plentiful."""

        def merit(form: Form) -> tuple[int, ...]:
            width = sum(span * len(self.nodes[kind]) for kind, span in form.spans.items())
            # Other things equal, a job stays able to move to a queue of other nodes.
            portable = sum(
                any(lane.holds(shape.cores, shape.gpus) for lane in lanes)
                for lanes in self.layout.types[str(form.lane)].values()
            )
            return form.count(self.nodes), -width, form.capacity(self.nodes), form.local, portable

        forms = (self._in_lanes(shape, name) for name in self.layout.types)
        return max((form for form in forms if form.fits(self.nodes)), key=merit, default=None)

    def split(self, shape: Shape, parts: int) -> Form | None:
        """Each slot as `parts` equal slots, each in one domain.

        The parts of a slot must share a node, so the form names nodes: as few as will do.
        """
        if math.gcd(shape.cores, shape.gpus) % parts:
            return None
        part = shape._replace(cores=shape.cores // parts, gpus=shape.gpus // parts)
        for nodes, slots in self._spreads(shape):
            form = self.whole(part._replace(nodes=nodes, slots=slots * parts))
            if form and max(form.spans.values()) == 1:
                return form
        return None

    def together(self, shape: Shape) -> Form | None:
        """All the slots of each node as one slot in one lane."""
        for nodes, slots in self._spreads(shape):
            joined = Shape(nodes, 1, shape.cores * slots, shape.gpus * slots, shape.exclusive)
            in_lane = self.layout.types and not shape.exclusive
            if form := self.whole(joined) if in_lane else self.plain(joined):
                return form
        return None

    def fewest_domains(self, shape: Shape) -> list[int]:
        """For each kind with topology that can hold one slot, the domains that it takes."""
        spans = set()
        for kind in filter(lambda kind: kind.label, self.nodes):
            places = places_of(kind, self.access.admits)
            slot = shape.cores, shape.gpus
            spans |= {x.span for x in narrow_lanes(places, *slot) or wide_lanes(places, *slot)}
        return sorted(spans)

    def _spreads(self, shape: Shape) -> Iterator[tuple[int, int]]:
        """The ways to put the slots evenly on nodes, as (nodes, slots on each), fewest first."""
        if shape.nodes:
            yield shape.nodes, shape.slots
            return
        most = max((_slots_on(kind, shape) for kind in self.nodes), default=0)
        for slots in range(min(shape.slots, most), 0, -1):
            nodes, rest = divmod(shape.slots, slots)
            if not rest and (self.node_limit is None or nodes <= self.node_limit):
                yield nodes, slots

    def _in_lanes(self, shape: Shape, name: str) -> Form:
        room, spans, unfit, local = {}, {}, set(), True
        for kind in self.nodes:
            lanes = self.layout.types[name].get(kind, ())
            lanes = tuple(lane for lane in lanes if lane.holds(shape.cores, shape.gpus))
            if len(lanes) < (shape.slots if shape.nodes else 1):
                continue
            lent = any(_is_lent(kind, lane) for lane in lanes)
            if all(self._suits(kind, x.gpus, x.span) for x in lanes) and not (
                lent and self.max_span
            ):
                room[kind], spans[kind] = len(lanes), max(lane.span for lane in lanes)
                local &= not lent
            else:
                unfit.add(kind)
        return Form(shape, name, room, frozenset(unfit), spans, local)

    def _plain_suits(self, kind: Kind, shape: Shape, span: int) -> bool:
        node = kind.node_class
        if shape.gpus and not shape.exclusive:
            return self._suits(kind, kind.gpus, span)
        if self.max_span and (node is None or span > self.max_span):
            return False
        gpus = gpus_of(kind)
        closed = [bool(gpu and gpu.pool in self.access.closed) for gpu in gpus]
        # A job without GPUs takes only cores, which a node with some open GPU can spare.
        if closed and (any if shape.exclusive else all)(closed):
            return False
        if self.nic and not (node and any(nic.fast for nic in node.nics)):
            return False
        needed = shape.gpus * shape.slots or (self.access.wanted is not None)
        return sum(map(self.access.admits, gpus)) >= needed

    def _suits(self, kind: Kind, gpu_ids: tuple[int, ...], span: int) -> bool:
        node = kind.node_class
        if node is None:
            return self.access.admits(None) and not self.nic and self.max_span is None
        return span <= (self.max_span or span) and all(
            self.access.admits(gpu)
            and not (self.small and gpu.kept)
            and (not self.nic or has_own_nic(node, gpu))
            for gpu in map(node.gpu_by_id.__getitem__, gpu_ids)
        )


def _slots_on(kind: Kind, shape: Shape) -> int:
    slots = len(kind.cores) // shape.cores
    return min(slots, len(kind.gpus) // shape.gpus) if shape.gpus else slots


def _is_lent(kind: Kind, lane: Lane) -> bool:
    if (node := kind.node_class) is None:
        return False
    homes = {node.gpu_by_id[gpu].domain for gpu in lane.gpus}
    return len(homes | {node.domain_of_core.get(core) for core in lane.cores}) > lane.span
