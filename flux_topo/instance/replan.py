"""Change jobs that are already in the instance: for another policy, or for another graph."""

from __future__ import annotations

import copy
import errno
from collections.abc import Mapping
from typing import Any

from flux_topo.errors import InputError, TopoError
from flux_topo.flux import jobid
from flux_topo.flux.broker import Broker, RpcError
from flux_topo.flux.jobs import RUN, active_jobs, replace_r, update_jobspec
from flux_topo.graph.lanes import is_lane
from flux_topo.placement.cluster import Cluster
from flux_topo.placement.jobspec import apply_plan, restore_request
from flux_topo.placement.planner import Plan, plan
from flux_topo.placement.request import Request


def change_policy(broker: Broker, job: int, policy: str, cluster: Cluster) -> None:
    """Give a waiting job another policy."""
    if active_jobs(broker).get(job, RUN) >= RUN:
        raise InputError(f"{jobid.encode(job)} is not waiting")
    old = broker.current_jobspec(job)
    new = _as_requested(old)
    new["attributes"]["system"].setdefault("topo", {})["policy"] = policy
    request = Request.from_jobspec(new)
    apply_plan(new, request, plan(request, cluster))
    _update(broker, job, old, new)


def replan_waiting_jobs(broker: Broker, cluster: Cluster) -> None:
    """Give each the forms that it would get if it were submitted now, unless that is refused."""
    plans: dict[Request, Plan] = {}
    for job in (job for job, state in active_jobs(broker).items() if state < RUN):
        try:
            old = broker.current_jobspec(job)
            new = _as_requested(old)
            request = Request.from_jobspec(new)
            if request not in plans:
                plans[request] = plan(request, cluster)
            apply_plan(new, request, plans[request])
            _update(broker, job, old, new)
        except TopoError:  # It has ended, or the reload has named it as at risk.
            continue


def flatten_running_jobs(broker: Broker) -> None:
    """Take the lanes out of each running job's R, and leave its cores and GPUs as they are.

    Under the rv1 match format, Fluxion kills a job whose R names a vertex that it no longer has.
    """
    for job in (job for job, state in active_jobs(broker).items() if state >= RUN):
        try:
            document = broker.job_value(job, "R")
        except RpcError as error:
            if error.errno == errno.ENOENT:  # It is ending without ever having had resources.
                continue
            raise
        graph = document.get("scheduling", {}).get("graph")
        if graph and any(is_lane(vertex["metadata"]["type"]) for vertex in graph["nodes"]):
            document["scheduling"]["graph"] = _without_lanes(graph)
            replace_r(broker, job, document)


def _without_lanes(graph: Mapping[str, Any]) -> dict[str, Any]:
    kept = {v["id"]: v for v in graph["nodes"] if not is_lane(v["metadata"]["type"])}
    by_path = {vertex["metadata"]["paths"]["containment"]: i for i, vertex in kept.items()}
    edges = [
        {"source": by_path[above], "target": i}
        for path, i in by_path.items()
        if (above := path.rpartition("/")[0])
    ]
    return {**graph, "nodes": list(kept.values()), "edges": edges}


def _as_requested(jobspec: dict[str, Any]) -> dict[str, Any]:
    requested = copy.deepcopy(jobspec)
    restore_request(requested)
    return requested


def _update(broker: Broker, job: int, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    changes = {key: new[key] for key in ("resources", "tasks") if new[key] != old[key]}
    before, after = (jobspec["attributes"]["system"] for jobspec in (old, new))
    for key in "topo", "constraints":
        if after.get(key, {}) != before.get(key, {}):
            changes[f"attributes.system.{key}"] = after.get(key, {})
    if changes:
        update_jobspec(broker, job, changes)
