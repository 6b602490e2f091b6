"""Waits and alignment on one trace, beside stock Fluxion and TreePool."""

from __future__ import annotations

import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from bench.instances import OURS, STOCK, TREEPOOL, instance_of
from bench.report import Row
from bench.trace import replay, trace
from harness.machine import SAMPLE, Machine

NODES, JOBS, SEEDS = 4, 400, 5
#: A machine and a queue policy. The first is run with each of the settings.
_RUNS = (SAMPLE, "fcfs"), (SAMPLE, "easy"), ("tioga-mi250x", "fcfs"), ("ipa-h100", "fcfs")
#: The weight of each (-n, -c, -g).
_SHAPES = {
    (1, 2, 1): 5,
    (1, 6, 1): 2,
    (2, 2, 1): 2,
    (4, 3, 1): 1,
    (1, 4, 2): 2,
    (1, 8, 4): 1,
    (1, 4, 0): 3,
    (1, 8, 0): 1,
}
_SETTINGS = {
    "`prefer`": "",
    "`wait`": 'placement.policy = "wait"',
    "`keep-domains = 1`": "graph.keep-domains = 1",
}


class _Case(NamedTuple):
    machine: str
    queue_policy: str
    #: A peer, or a key of _SETTINGS.
    who: str


def run() -> list[Row]:
    cases = [_Case(*run, who) for run in _RUNS for who in (STOCK, TREEPOOL, "`prefer`")]
    cases += [_Case(*_RUNS[0], who) for who in [*_SETTINGS][1:]]
    with ThreadPoolExecutor(2) as pool:  # Time is simulated, so the runs cannot disturb each other.
        results = dict(zip(cases, pool.map(_measure, cases)))
    rows = []
    for case, (wait, aligned) in results.items():
        if case.who not in _SETTINGS:
            continue
        name = f"{case.machine}, {case.queue_policy}, {case.who}"
        for peer in STOCK, TREEPOOL:
            peer_wait, peer_aligned = results[case._replace(who=peer)]
            rows.append(Row(f"Mean wait, {name}", wait, peer_wait, "", peer))
            rows.append(Row(f"GPU jobs aligned, {name}", aligned, peer_aligned, "%", peer))
    return rows


def _measure(case: _Case) -> tuple[float, float]:
    """The mean wait of all jobs, and the percentage of GPU jobs that are aligned."""
    machine = Machine.named(case.machine)
    gpus = NODES * len(machine.gpu_domains)
    who = OURS if case.who in _SETTINGS else case.who
    settings = _SETTINGS.get(case.who, "")
    backfill = case.queue_policy == "easy"
    starts = []
    for seed in range(SEEDS):  # In a new instance, since Flux's KVS slows down as it fills.
        with instance_of(who, case.machine, NODES, settings=settings, backfill=backfill) as jobs:
            starts += replay(jobs, trace(seed, JOBS, gpus, [*_SHAPES], [*_SHAPES.values()]))
    aligned = [machine.is_in_fewest_domains(s.grant, s.job.c, s.job.g) for s in starts if s.job.g]
    return statistics.mean(s.at - s.job.at for s in starts), 100 * statistics.mean(aligned)
