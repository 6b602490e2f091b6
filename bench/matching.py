"""Fluxion's match rate and memory on our graph, beside the stock flat graph."""

from __future__ import annotations

import contextlib
import re
import statistics
from pathlib import Path
from typing import Any

from support.jobs import Jobs

from bench.instances import FLAT_JGF, LABELS, OURS, STOCK, instance_of
from bench.report import Row

MATCHES, ROUNDS = 500, 15


def run() -> list[Row]:
    rows = []
    for work, who, peer, machine, nodes, least_rate, most_memory in (
        ("Tuolumne, 1,152 nodes", OURS, FLAT_JGF, "tuolumne-mi300a-spx", 1152, 0.9, 1.15),
        ("Tioga, 1,152 nodes", OURS, FLAT_JGF, "tioga-mi250x", 1152, 0.7, 1.4),
        ("Labels only, 11,520 nodes", LABELS, STOCK, "tuolumne-mi300a-spx", 11_520, 0.95, 1.05),
    ):
        (rate, memory), (peer_rate, peer_memory) = _measure((who, peer), machine, nodes)
        fast, small = rate >= least_rate * peer_rate, memory <= most_memory * peer_memory
        rows += [
            Row(f"{work}: matches", rate, peer_rate, "/s", peer, f"at least {least_rate}", fast),
            Row(
                f"{work}: memory", memory, peer_memory, "MiB", peer, f"at most {most_memory}", small
            ),
        ]
    return rows


def _measure(sides: tuple[str, str], machine: str, nodes: int) -> list[tuple[float, float]]:
    """For each side, the median matches a second, and the broker's memory before any."""
    with contextlib.ExitStack() as stack:
        instances, memories = [], []
        for who in sides:
            instances.append(jobs := stack.enter_context(instance_of(who, machine, nodes)))
            # The feasibility module builds a graph of its own, and answers once it has.
            jobs.rpc("feasibility.check", jobspec=jobs.call("jobspec"))
            pid = jobs.instance.flux("getattr", "broker.pid")
            status = Path(f"/proc/{pid}/status").read_text()
            memories.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024)
        jobspecs = list(map(_jobspec, instances))
        rounds = [[_rate(*side, i) for side in zip(instances, jobspecs)] for i in range(ROUNDS)]
    return list(zip(map(statistics.median, zip(*rounds)), memories))


def _jobspec(jobs: Jobs) -> dict[str, Any]:
    """What the scheduler gets from `flux submit`. Parsing it is half of a match."""
    held = jobs.instance.flux("submit", "--urgency=hold", "-c2", "-g1", "true")
    jobspec = jobs.jobspec(int(jobs.instance.flux("job", "id", held)))
    jobspec["attributes"]["system"].pop("environment", None)
    return jobspec


def _rate(jobs: Jobs, jobspec: dict[str, Any], round_number: int) -> float:
    jobids = [1 + round_number * MATCHES + i for i in range(MATCHES)]
    seconds, grants = jobs.call("match", jobspec, jobids)
    assert all(grants)
    for jobid in jobids:
        jobs.rpc("sched-fluxion-resource.cancel", jobid=jobid)
    return MATCHES / seconds
