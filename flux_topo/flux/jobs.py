"""Read jobs and queues, and change a job's jobspec or R."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any

from flux_topo.flux.broker import Broker

#: Job states (RFC 21). A job holds resources from RUN on.
DEPEND, PRIORITY, SCHED, RUN, INACTIVE = 2, 4, 8, 16, 64
CHANGE_POLICY = "topo.policy"


def active_jobs(broker: Broker) -> dict[int, int]:
    """Return each job's state, from the job manager: job-list may lag."""
    jobs = broker.rpc("job-manager.list", {"max_entries": 0}, rank=0)["jobs"]
    return {job["id"]: job["state"] for job in jobs if job["state"] != INACTIVE}


def listing(broker: Broker, job: int) -> Any:
    """Return all that `flux jobs` knows of a job."""
    return broker.rpc("job-list.list-id", {"id": job, "attrs": ["all"]})["job"]


def listings(broker: Broker, state: int, attrs: list[str], since: float = 0.0) -> Any:
    query = {"max_entries": 0, "since": since, "attrs": attrs, "constraint": {"states": [state]}}
    return broker.rpc("job-list.list", query, timeout=300)["jobs"]


def queue_status(broker: Broker, queue: str | None) -> Any:
    return broker.rpc("job-manager.queue-status", {"name": queue} if queue else {})


def housekeeping(broker: Broker) -> Any:
    """Return the running housekeeping scripts, by job id."""
    return broker.rpc("job-manager.stats-get", rank=0)["housekeeping"]["running"]


def update_jobspec(broker: Broker, job: int, changes: Mapping[str, Any]) -> None:
    """Post the event that `flux update` does. That command takes only keys that C plugins allow."""
    event = {"id": job, "name": "jobspec-update", "context": changes}
    broker.rpc("job-manager.post-event.post", event, rank=0)


def replace_r(broker: Broker, job: int, document: Any) -> None:
    value = base64.b64encode(json.dumps(document).encode()).decode()
    key = ".".join(("job", *(f"{job >> n & 0xFFFF:04x}" for n in (48, 32, 16, 0)), "R"))
    put = {"key": key, "flags": 0, "dirent": {"ver": 1, "type": "val", "data": value}}
    broker.rpc("kvs.commit", {"ops": [put], "namespace": "primary", "flags": 0}, rank=0)


def request_policy(broker: Broker, job: int, policy: str) -> None:
    """Ask flux-topo's broker module to change the policy of a waiting job."""
    broker.rpc(CHANGE_POLICY, {"id": job, "policy": policy}, rank=0)
