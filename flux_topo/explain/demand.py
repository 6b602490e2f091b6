"""A job as the scheduler sees it, which is after the rewrite."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from flux_topo.errors import NeverFits
from flux_topo.explain.snapshot import NO_REWRITE, Snapshot
from flux_topo.rewrite.constraints import matching
from flux_topo.rewrite.jobspec import apply_plan
from flux_topo.rewrite.planner import plan
from flux_topo.rewrite.request import Request, Shape, results_of, shape_of, without_lane


class Demand(NamedTuple):
    shape: Shape
    #: The type of the lane that each slot takes. None for no lane.
    lane: str | None
    #: The ranks that its constraints admit, up or down.
    ranks: frozenset[int]
    #: What the rewrite said of it; see `Plan`.
    placement: str
    note: str | None


def submitted(jobspec: Mapping[str, Any], snapshot: Snapshot) -> Demand | None:
    """The demand in a jobspec of the job manager's. None when its form is beyond us."""
    system = jobspec["attributes"].get("system", {})
    results = results_of(jobspec)
    lane, resources = without_lane(jobspec)
    shape = shape_of(resources)
    if shape is None:
        return None
    ranks = matching(system.get("constraints", {}), snapshot.cluster.resources)
    return Demand(
        shape._replace(exclusive=shape.exclusive or snapshot.cluster.whole_nodes),
        lane,
        ranks.intersection(snapshot.nodes),
        results.get("placement", "plain"),
        results.get("note"),
    )


def planned(request: Request, snapshot: Snapshot) -> Demand:
    """The demand that submitting `request` now would make. Raises NeverFits as that would."""
    assert request.shape
    jobspec = _jobspec(request.shape, json.loads(request.constraints))
    note = NO_REWRITE if request.shape.gpus else None
    if snapshot.rewriting:
        chosen = plan(request, snapshot.cluster)
        apply_plan(jobspec, request, chosen)
        note = chosen.note
    demand = submitted(jobspec, snapshot)
    assert demand
    return demand._replace(note=note)


def planned_or_none(request: Request, snapshot: Snapshot) -> Demand | None:
    try:
        return planned(request, snapshot)
    except NeverFits:
        return None


def _jobspec(shape: Shape, constraints: Mapping[str, Any]) -> dict[str, Any]:
    counts = {"core": shape.cores, "gpu": shape.gpus}
    leaves = [{"type": name, "count": count} for name, count in counts.items() if count]
    top = {"type": "slot", "count": shape.slots, "label": "task", "with": leaves}
    if shape.nodes:
        top = {"type": "node", "count": shape.nodes, "exclusive": shape.exclusive, "with": [top]}
    return {"resources": [top], "tasks": [], "attributes": {"system": {"constraints": constraints}}}
