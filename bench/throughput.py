"""Submissions a second with the rewrite, beside Flux's default frobnicators alone."""

from __future__ import annotations

import statistics
import time

from bench.instances import OURS, STOCK, instance_of
from bench.report import Row
from harness.jobs import lane_in

JOBS, ROUNDS = 2000, 7
_SHAPES = (1, 2, 1), (4, 2, 1), (1, 4, 4), (4, 4, 4)


def run() -> list[Row]:
    stock = 'ingest.frobnicator.plugins=["defaults","constraints"]'
    with (
        instance_of(OURS, "tioga-mi250x", 16) as ours,
        instance_of(STOCK, "tioga-mi250x", 16, stock) as peer,
    ):
        rates: tuple[list[float], list[float]] = [], []
        for _ in range(ROUNDS):
            for jobs, found in zip((ours, peer), rates):
                # Held, so that only submission is measured.
                held = [{"jobspec": jobs.call("jobspec", *x), "urgency": 0} for x in _SHAPES]
                start = time.perf_counter()
                jobids = jobs.call("submit", held * (JOBS // len(held)))
                found.append(JOBS / (time.perf_counter() - start))
                assert all(isinstance(jobid, int) for jobid in jobids)
        assert lane_in(ours.jobspec(ours.submit(g=1)))
    rate, peer_rate = map(statistics.median, rates)
    return [Row("Submissions", rate, peer_rate, "/s", "default frobnicators")]
