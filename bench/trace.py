"""Seeded traces, replayed through a real scheduler in simulated time.

Only the clock is ours: a job is submitted at its arrival and cancelled at its end, and the
scheduler is left to settle after each. Time is in mean run times.
"""

from __future__ import annotations

import heapq
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from harness.jobs import Jobs, shares_of

LOAD = 0.8


class Arrival(NamedTuple):
    at: float
    lasts: float
    n: int
    c: int
    g: int


class Start(NamedTuple):
    job: Arrival
    at: float
    grant: dict[int, Any]


def trace(
    seed: int, count: int, gpus: int, shapes: Sequence[tuple[int, int, int]], weights: Sequence[int]
) -> list[Arrival]:
    """Poisson arrivals of (n, c, g) with exponential run times, which offer LOAD of `gpus`."""
    rng = random.Random(seed)
    mean = sum(n * g * weight for (n, _, g), weight in zip(shapes, weights)) / sum(weights)
    now, arrivals = 0.0, []
    for shape in rng.choices(shapes, weights, k=count):
        now += rng.expovariate(LOAD * gpus / mean)
        arrivals.append(Arrival(now, rng.expovariate(1), *shape))
    return arrivals


def replay(jobs: Jobs, arrivals: list[Arrival]) -> list[Start]:
    """Every job queues until the scheduler starts it."""
    jobs.rpc("job-manager.set-batch-timeout", timeout=0.0001)
    starts: list[Start] = []
    waiting: dict[int, Arrival] = {}
    ends: list[tuple[float, int]] = []
    coming = arrivals[::-1]
    while coming or ends:
        if coming and (not ends or coming[-1].at < ends[0][0]):
            job = coming.pop()
            now = job.at
            waiting[jobs.submit(n=job.n, c=job.c, g=job.g, duration=_limit(job))] = job
        else:
            now, jobid = heapq.heappop(ends)
            jobs.cancel(jobid)
        for jobid, r in zip(list(waiting), jobs.call("lookup", list(waiting), "R")):
            if r:
                starts.append(Start(waiting.pop(jobid), now, shares_of(r)))
                heapq.heappush(ends, (now + starts[-1].job.lasts, jobid))
    assert not waiting
    return starts


def _limit(job: Arrival) -> int:
    """Its run time, at ten days to the unit. The real clock then hardly moves during a replay."""
    return 3600 + round(job.lasts * 864_000)
