"""Divide a slot that no domain can hold among the fewest domains that can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, groupby, islice
from typing import NamedTuple

from flux_topo.graph.places import Place

#: Bounds the search on a node with many domains or partitions.
_MOST_TRIED, _MOST_ROUNDINGS = 500, 10


class Part(NamedTuple):
    """What a slot has of one domain."""

    cores: int
    gpus: int


#: In the order in which Fluxion comes to the domains. Parts without GPUs are last, and equal.
Split = tuple[Part, ...]


def fewest_places(places: Sequence[Place], cores: int, gpus: int) -> int | None:
    """How many of `places` one slot needs. None when all of them will not do."""
    most_cores = {(0, 0): 0}  # By the number of places and of GPUs.
    for place in places:
        for (count, held), total in list(most_cores.items()):
            key = count + 1, min(held + len(place.gpus), gpus)
            most_cores[key] = max(most_cores.get(key, 0), total + len(place.cores))
    enough = (n for (n, held), total in most_cores.items() if held == gpus and total >= cores)
    return min(enough, default=None)


def splits(places: Sequence[Place], cores: int, gpus: int, span: int) -> list[Split]:
    """The ways to put a slot in `span` places, with cores in proportion to GPUs as far as the
    places have room for that. The evenest come first."""
    sizes = [Part(len(place.cores), len(place.gpus)) for place in reversed(places)]
    found: dict[Split, None] = {}
    for room in dict.fromkeys(islice(combinations(sizes, span), _MOST_TRIED)):
        if sum(size.cores for size in room) >= cores:
            for counts in islice(_deal_gpus(gpus, room), _MOST_TRIED):
                found.update(dict.fromkeys(_deal_cores(cores, counts, room)))
    fewest = min(map(_borrowed_places, found), default=0)
    return sorted((split for split in found if _borrowed_places(split) == fewest), key=_unevenness)


def _deal_gpus(gpus: int, room: Sequence[Part]) -> Iterator[tuple[int, ...]]:
    if not room:
        yield ()
        return
    least = max(gpus - sum(size.gpus for size in room[1:]), 0)
    for count in range(min(gpus, room[0].gpus), least - 1, -1):
        yield from ((count, *rest) for rest in _deal_gpus(gpus - count, room[1:]))


def _deal_cores(cores: int, gpus: tuple[int, ...], room: Sequence[Part]) -> Iterator[Split]:
    """Yield each way to divide `cores`. Places without GPUs supply equal numbers of them."""
    own = [Part(size.cores, count) for size, count in zip(room, gpus) if count]
    lenders = [size.cores for size, count in zip(room, gpus) if not count]
    for each in range(1, min(lenders) + 1) if lenders else [0]:
        rest = cores - each * len(lenders)
        if 0 <= rest <= sum(part.cores for part in own):
            lent = (Part(each, 0),) * len(lenders)
            yield from ((*parts, *lent) for parts in _in_proportion(rest, own))


def _in_proportion(cores: int, room: list[Part]) -> Iterator[Split]:
    """Yield each rounding of cores in proportion to GPUs. A place with too few gives them all."""
    gpus = sum(part.gpus for part in room)
    for i, part in enumerate(room):
        if part.cores * gpus < cores * part.gpus:
            for rest in _in_proportion(cores - part.cores, room[:i] + room[i + 1 :]):
                yield *rest[:i], part, *rest[i:]
            return
    floors = [cores * part.gpus // gpus for part in room]
    inexact = [i for i, part in enumerate(room) if cores * part.gpus % gpus]
    for raised in islice(combinations(inexact, cores - sum(floors)), _MOST_ROUNDINGS):
        yield tuple(Part(floors[i] + (i in raised), part.gpus) for i, part in enumerate(room))


def _borrowed_places(split: Split) -> int:
    return sum(not part.gpus for part in split)


def _unevenness(split: Split) -> tuple[int, ...]:
    cores, gpus = map(sum, zip(*split))
    error = max(abs(part.cores * gpus - cores * part.gpus) for part in split)
    return error, len([*groupby(split)]), -split[0].gpus
