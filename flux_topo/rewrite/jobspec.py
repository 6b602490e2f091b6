"""Write a plan into a jobspec."""

from __future__ import annotations

import json
from typing import Any

from flux_topo.model import idset
from flux_topo.rewrite.cluster import NO_GRAPH
from flux_topo.rewrite.forms import Form
from flux_topo.rewrite.planner import Plan
from flux_topo.rewrite.request import Request, results_of, without_lane


def forget_plan(jobspec: dict[str, Any]) -> None:
    """Take the lane and our notes out of a jobspec that is submitted again. Edits to it stay."""
    results = results_of(jobspec)
    if "placement" in results:
        jobspec["resources"] = without_lane(jobspec)[1]
    for key in results:
        del jobspec["attributes"]["system"]["topo"][key]


def apply_plan(jobspec: dict[str, Any], request: Request, plan: Plan) -> None:
    """The scheduler and the job manager see the result. The shell reads the user's original.

    Fluxion parses the whole jobspec in every match, which is half of the time that one takes. So
    we record only what cannot be read from the result.
    """
    system = jobspec["attributes"].setdefault("system", {})
    shape, form = request.shape, plan.form
    results: dict[str, Any] = {}
    note = None if plan.note == NO_GRAPH else plan.note  # The job's R will say that.
    if shape and form and (form.lane or note or plan.placement != "plain"):
        results["placement"] = plan.placement
    if note:
        results["note"] = note

    if shape and form and form.lane:
        if form.shape != shape:
            results["requested"] = {"resources": jobspec["resources"]}
        jobspec["resources"] = _resources(form, jobspec["resources"][0])
        for task in jobspec["tasks"]:
            # flux-core takes the number of slots for that of tasks, unless it is given a total.
            if form.shape.total_slots != shape.total_slots and "per_slot" in task["count"]:
                task["count"] = {"total": shape.total_slots * task["count"]["per_slot"]}

    if plan.barred:
        constraints = json.loads(request.constraints)
        results.setdefault("requested", {})["constraints"] = constraints
        bar = {"not": [{"ranks": [idset.encode(plan.barred)]}]}
        system["constraints"] = {"and": [constraints, bar]} if constraints else bar

    if results:
        system.setdefault("topo", {}).update(results)


def _resources(form: Form, top: dict[str, Any]) -> list[Any]:
    # flux-core multiplies only the counts of nodes and slots, so a lane's stays 1.
    node, slot = (top, top["with"][0]) if top["type"] == "node" else ({"type": "node"}, top)
    leaves = [
        {**leaf, "count": form.shape.cores if leaf["type"] == "core" else form.shape.gpus}
        for leaf in slot["with"]
    ]
    lane = {"type": form.lane, "count": 1, "with": leaves}
    slot = {**slot, "count": form.shape.slots, "with": [lane]}
    return [{**node, "count": form.shape.nodes, "with": [slot]} if form.shape.nodes else slot]
