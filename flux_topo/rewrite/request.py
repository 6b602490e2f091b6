"""A job's request as the user made it, read from its jobspec."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from flux_topo.encode.lanes import is_lane
from flux_topo.errors import InputError
from flux_topo.settings import POLICIES

#: What a user may put under attributes.system.topo.
_OPTIONS = {"policy": str, "gpu": str, "together": bool, "nic": bool, "share": bool}
#: What the rewrite adds there.
RESULTS = ("placement", "note", "requested")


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

    @property
    def insists(self) -> bool:
        """Whether it asks for something that no policy may give up."""
        return self.gpu is not None or self.together or self.nic or self.share

    @property
    def may_get_gpus(self) -> bool:
        return self.shape is None or self.shape.gpus > 0 or self.shape.exclusive

    @classmethod
    def from_jobspec(cls, jobspec: Mapping[str, Any]) -> Request:
        """Reads the user's request from a rewritten jobspec too."""
        system = jobspec["attributes"].get("system", {})
        options = _options(system)
        results = results_of(jobspec)
        requested = results["requested"] if isinstance(results.get("requested"), dict) else {}
        resources = without_lane(jobspec)[1] if "placement" in results else jobspec["resources"]
        constraints = requested.get("constraints", system.get("constraints"))
        return cls(
            _by_task(shape_of(requested.get("resources", resources)), system),
            json.dumps(constraints) if constraints else "{}",
            system.get("queue"),
            **options,
        )


def results_of(jobspec: Mapping[str, Any]) -> dict[str, Any]:
    """What the rewrite wrote into `jobspec`. A lane is its work only if there is a placement."""
    topo = jobspec["attributes"].get("system", {}).get("topo")
    return {key: topo[key] for key in RESULTS if key in topo} if isinstance(topo, dict) else {}


def without_lane(jobspec: Mapping[str, Any]) -> tuple[str | None, list[Any]]:
    """The type of the lane that each slot takes, and the resources with that level left out."""
    top, *others = jobspec["resources"]
    slot = top["with"][0] if top["type"] == "node" and len(top.get("with", ())) == 1 else top
    inside = slot.get("with", ())
    if len(inside) != 1 or not is_lane(inside[0]["type"]) or inside[0]["count"] != 1:
        return None, jobspec["resources"]
    bare = {**slot, "with": inside[0].get("with", [])}
    return inside[0]["type"], [bare if slot is top else {**top, "with": [bare]}, *others]


def _options(system: Mapping[str, Any]) -> dict[str, Any]:
    topo = system.get("topo", {})
    if not isinstance(topo, dict):
        raise InputError('attributes.system.topo must be an object, as in {"policy": "restricted"}')
    options: dict[str, Any] = {}
    for key, value in topo.items():
        if key in RESULTS:
            continue
        if key not in _OPTIONS:
            raise InputError(f"unknown attribute topo.{key}; there are {', '.join(_OPTIONS)}")
        if _OPTIONS[key] is str and isinstance(value, str):
            options[key] = value.strip().lower()
        elif _OPTIONS[key] is bool and value in (True, False):
            options[key] = bool(value)
        else:
            expected = "text" if _OPTIONS[key] is str else "true or false"
            raise InputError(f"topo.{key} is {value!r}; expected {expected}")
    if options.get("policy", POLICIES[0]) not in POLICIES:
        raise InputError(f"unknown policy {topo['policy']!r}; there are {', '.join(POLICIES)}")
    return options


def _by_task(shape: Shape | None, system: Mapping[str, Any]) -> Shape | None:
    """--tasks-per-node and its like ask for a whole node as one slot, which the shell divides."""
    spread = system.get("shell", {}).get("options", {}).get("per-resource")
    if not (shape and shape.exclusive and shape.gpus and isinstance(spread, dict)):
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
