"""A job's request as the user made it, read from its jobspec."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from flux_topo.graph.lanes import is_lane
from flux_topo.placement.forms import Form, Need
from flux_topo.placement.options import FLAGS, RESULTS, options_in, shell_options
from flux_topo.placement.switch_forms import ALTERNATIVE, without_switches

#: The label of the alternative that is there only for flux-core to count.
NEVER = "never"
#: The shell's per-resource option, as in {"type": "node", "count": 4}.
PerResource = Mapping[str, Any]
_WITHOUT_GPUS = "core", "ssd", "memory"


class Shape(NamedTuple):
    """``[node >] slot > {core, gpu}``."""

    #: None when the slots may be on any nodes.
    nodes: int | None
    #: On each node, or in all when `nodes` is None.
    slots: int
    cores: int
    gpus: int
    exclusive: bool = False

    @property
    def total_slots(self) -> int:
        return self.slots * (self.nodes or 1)

    def __str__(self) -> str:
        words = [f"-N{self.nodes}"] if self.nodes else []
        words += f"-n{self.total_slots}", f"-c{self.cores}"
        return " ".join(words + [f"-g{self.gpus}"] * bool(self.gpus) + ["-x"] * self.exclusive)


class Request(NamedTuple):
    #: None for a form that the plain options cannot make, such as a range of counts.
    shape: Shape | None
    #: RFC 31 constraints as JSON text, so that a request can be a key.
    constraints: str = "{}"
    queue: str | None = None
    #: None leaves it to the queue or the site.
    policy: str | None = None
    #: Pools, separated by commas, or the least memory, as in "40gb".
    gpu: str | None = None
    together: bool = False
    nic: bool = False
    share: bool = False
    #: All of its nodes must be under one leaf switch.
    switch: bool = False
    linked: bool = False
    #: The pools that its user may not use.
    denied: frozenset[str] = frozenset()
    #: It has no shape, but asks for no GPU and no whole node.
    cores_only: bool = False

    @property
    def has_hard_options(self) -> bool:
        """Whether it has a --topo-* option about its GPUs or domains, which no policy drops."""
        return self.gpu is not None or self.together or self.nic or self.share or self.linked

    @property
    def flags(self) -> list[str]:
        """The --topo-* options without a value that it has."""
        return [f"--topo-{name}" for name in FLAGS if getattr(self, name)]

    @property
    def may_get_gpus(self) -> bool:
        return self.shape.gpus > 0 or self.shape.exclusive if self.shape else not self.cores_only

    @classmethod
    def from_jobspec(cls, jobspec: Mapping[str, Any]) -> Request:
        """Reads the user's request from a rewritten jobspec too."""
        system = jobspec["attributes"].get("system", {})
        options = options_in(system)
        results = results_of(jobspec)
        requested = results["requested"] if isinstance(results.get("requested"), dict) else {}
        resources = forms_of(jobspec)[1] if "placement" in results else jobspec["resources"]
        constraints = requested.get("constraints", system.get("constraints"))
        shape = shape_of(requested.get("resources", resources))
        return cls(
            shape and by_task(shape, shell_options(system).get("per-resource")),
            json.dumps(constraints) if constraints else "{}",
            system.get("queue"),
            cores_only=shape is None and not _may_take_gpus(resources),
            **options,
        )


def _may_take_gpus(resources: Any, in_slot: bool = False) -> bool:
    """Whether `resources` name a GPU, or take the whole of anything that could have one."""
    if not isinstance(resources, list) or not all(isinstance(entry, dict) for entry in resources):
        return True
    return any(
        entry.get("type") == "gpu"
        or (entry.get("exclusive", in_slot) and entry.get("type") not in _WITHOUT_GPUS)
        or _may_take_gpus(entry.get("with", []), in_slot or entry.get("type") == "slot")
        for entry in resources
    )


def results_of(jobspec: Mapping[str, Any]) -> dict[str, Any]:
    """What the rewrite wrote into `jobspec`. A lane is its work only if there is a placement."""
    topo = jobspec["attributes"].get("system", {}).get("topo")
    return {key: topo[key] for key in RESULTS if key in topo} if isinstance(topo, dict) else {}


def forms_of(jobspec: Mapping[str, Any]) -> tuple[list[Form], list[Any]]:
    """The forms that a jobspec offers Fluxion, and its resources as one slot without lanes.

    A jobspec that is not of our making has no forms, and keeps its resources.
    """
    resources = without_switches(jobspec["resources"])
    try:
        node = resources[0] if len(resources) == 1 and resources[0]["type"] == "node" else None
        entries = node["with"] if node else resources
        *others, slot = entries
        if any(entry["type"] != ALTERNATIVE for entry in others):
            return [], resources
        if others and slot["with"][0].get("label") == NEVER:
            entries, [slot] = others, slot["with"][0]["with"]
        elif others:
            [labelled] = entries[0]["with"][0]["with"]
            slot = {**labelled, "count": slot["count"], "with": slot["with"]}
        forms = [Form(entry["count"], Need.from_json(entry).inside) for entry in entries]
        while len(inside := slot["with"]) == 1 and is_lane(inside[0]["type"]):
            if inside[0]["count"] != 1:
                return [], resources
            slot = {**slot, "with": inside[0]["with"]}
    except (ValueError, TypeError, LookupError, AttributeError):
        return [], resources
    return forms, [{**node, "with": [slot]} if node else slot]


def by_task(shape: Shape, spread: PerResource | None) -> Shape:
    """--tasks-per-node and its like ask for a whole node as one slot, which the shell divides."""
    if not (shape.exclusive and shape.gpus and isinstance(spread, dict)):
        return shape
    tasks = spread.get("count", 1) if spread.get("type") == "node" else shape.gpus
    each = max(shape.gpus // tasks, 1) if type(tasks) is int and tasks > 0 else shape.gpus
    parts = shape.gpus // each
    return shape._replace(slots=shape.slots * parts, cores=max(shape.cores // parts, 1), gpus=each)


def shape_of(resources: Any) -> Shape | None:
    try:
        [slot] = resources
        nodes, exclusive = None, False
        if slot["type"] == "node":
            nodes, exclusive = slot["count"], bool(slot.get("exclusive"))
            [slot] = slot["with"]
        counts = {leaf["type"]: leaf["count"] for leaf in slot["with"] if not leaf.get("with")}
        shape = Shape(nodes, slot["count"], counts["core"], counts.get("gpu", 0), exclusive)
        plain = slot["type"] == "slot" and len(slot["with"]) == 1 + ("gpu" in counts)
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    numbers = 1 if nodes is None else nodes, shape.slots, *counts.values()
    return shape if plain and all(type(n) is int and n > 0 for n in numbers) else None
