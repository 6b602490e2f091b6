"""Fluxion's match rate and memory on our graph, beside the stock flat graph."""

from __future__ import annotations

import contextlib
import re
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.instances import FLAT_JGF, LABELS, OURS, STOCK, instance_of
from bench.report import Row
from harness.jobs import Jobs
from harness.machine import Machine

MATCHES, FAILURES, ROUNDS = 500, 10, 11


def run() -> list[Row]:
    rows = []
    for work, who, peer, machine, nodes in (
        ("Tuolumne, 1,152 nodes", OURS, FLAT_JGF, "tuolumne-mi300a-spx", 1152),
        ("Tioga, 1,152 nodes", OURS, FLAT_JGF, "tioga-mi250x", 1152),
        ("Tuolumne, 256 nodes", OURS, FLAT_JGF, "tuolumne-mi300a-spx", 256),
        ("Labels only, 1,152 nodes", LABELS, STOCK, "tuolumne-mi300a-spx", 1152),
    ):
        ours, theirs = _measure((who, peer), machine, nodes)
        rows += [
            Row(f"{work}: {name}", ours[name], theirs[name], _unit(name), peer) for name in ours
        ]
    return rows


def _unit(name: str) -> str:
    return "MiB" if name == "memory" else "/s"


def _measure(sides: tuple[str, str], machine: str, nodes: int) -> list[dict[str, float]]:
    """For each side, its memory before any match, and its median matches a second."""
    with contextlib.ExitStack() as stack:
        instances, found = [], []
        for who in sides:
            instances.append(jobs := stack.enter_context(instance_of(who, machine, nodes)))
            # The stock feasibility module builds a graph of its own, and answers once it has.
            jobs.rpc("feasibility.check", jobspec=jobs.call("jobspec"))
            found.append({"memory": _memory(int(jobs.instance.flux("getattr", "broker.pid")))})

        def in_turns(name: str, measure: Callable[..., float], *options: str) -> None:
            sides = [(jobs, _jobspec(jobs, *options)) for jobs in instances]
            rounds = [[measure(*side, i) for side in sides] for i in range(ROUNDS)]
            for figures, rates in zip(found, zip(*rounds)):
                figures[name] = statistics.median(rates)

        in_turns("matches", _rate, "-c2", "-g1")
        in_turns("matches under `wait`", _rate, "-c2", "-g1", "--setattr=topo.policy=wait")
        in_turns("matches without GPUs", _rate, "-c2")
        # With one GPU left on each node, the counts of the whole cluster rule nothing out.
        gpus = len(Machine.named(machine).gpu_domains)
        for jobs in instances:
            filler = jobs.call("jobspec", nodes, 1, gpus - 1, nodes)
            assert jobs.call("match", filler, [10**9])[1][0]
        in_turns("failed matches", _failure_rate, "-c2", "-g2")
    return found


def _memory(pid: int) -> float:
    """The resident MiB of a broker, and of the modules that it runs as processes."""
    status = Path(f"/proc/{pid}/status").read_text()
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for task in tasks for child in task.read_text().split()]
    modules = [c for c in children if "module" in Path(f"/proc/{c}/cmdline").read_text()]
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024 + sum(map(_memory, modules))


def _jobspec(jobs: Jobs, *options: str) -> dict[str, Any]:
    """What the scheduler gets from `flux submit`. Parsing it is half of a match."""
    held = jobs.instance.flux("submit", "--urgency=hold", *options, "true")
    jobspec = jobs.jobspec(int(jobs.instance.flux("job", "id", held)))
    jobspec["attributes"]["system"].pop("environment", None)
    return jobspec


def _failure_rate(jobs: Jobs, jobspec: dict[str, Any], _: int) -> float:
    seconds, grants = jobs.call("match", jobspec, [1] * FAILURES)
    assert not any(grants)
    return FAILURES / seconds


def _rate(jobs: Jobs, jobspec: dict[str, Any], round_number: int) -> float:
    jobids = [1 + round_number * MATCHES + i for i in range(MATCHES)]
    seconds, grants = jobs.call("match", jobspec, jobids)
    assert all(grants)
    for jobid in jobids:
        jobs.rpc("sched-fluxion-resource.cancel", jobid=jobid)
    return MATCHES / seconds
