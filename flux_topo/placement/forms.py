"""The forms in which Fluxion can be asked for a job's slots, and their text in a jobspec."""

from __future__ import annotations

from typing import Any, NamedTuple

from flux_topo.graph.lanes import LEAVES


class Need(NamedTuple):
    """`count` vertices of one type, each with `inside` below it."""

    type: str
    count: int  # type: ignore[assignment]
    inside: tuple[Need, ...] = ()

    @classmethod
    def from_json(cls, resource: Any) -> Need:
        inside = tuple(map(cls.from_json, resource.get("with", ())))
        if [need[:2] for need in inside] == [("slot", 1)]:  # It takes nothing of its own.
            inside = inside[0].inside
        return cls(resource["type"], resource["count"], inside)

    def to_json(self) -> dict[str, Any]:
        below = {"with": [need.to_json() for need in self.inside]} if self.inside else {}
        return {"type": self.type, "count": self.count, **below}

    def total(self, leaf: str) -> int:
        """How many vertices of the type `leaf` it takes."""
        each = 1 if self.type == leaf else sum(need.total(leaf) for need in self.inside)
        return self.count * each


class Form(NamedTuple):
    """``slot(slots) > needs``, on each node if the job names nodes."""

    slots: int
    needs: tuple[Need, ...]

    @classmethod
    def plain(cls, slots: int, cores: int, gpus: int) -> Form:
        return cls(slots, leaves(cores, gpus))

    @classmethod
    def in_lane(cls, lane: str, slots: int, cores: int, gpus: int) -> Form:
        return cls(slots, (Need(lane, 1, leaves(cores, gpus)),))

    def within(self, lane: str) -> Form:
        return self._replace(needs=(Need(lane, 1, self.needs),))

    def each(self, leaf: str) -> int:
        """How many cores or GPUs one slot takes."""
        return sum(need.total(leaf) for need in self.needs)

    @property
    def lanes(self) -> set[str]:
        """The lane types that it names."""
        inner = (self._replace(needs=need.inside).lanes for need in self.needs)
        return {need.type for need in self.needs}.union(*inner) - set(LEAVES)

    @property
    def is_plain(self) -> bool:
        return all(need.type in LEAVES for need in self.needs)

    @property
    def is_countable(self) -> bool:
        """Whether flux-core gets its counts right. It multiplies only those of nodes and slots."""
        [first, *others] = self.needs
        return self.is_plain or (
            not others and first.count == 1 and self._replace(needs=first.inside).is_countable
        )


def leaves(cores: int, gpus: int) -> tuple[Need, ...]:
    return tuple(Need(name, count) for name, count in zip(LEAVES, (cores, gpus)) if count)
