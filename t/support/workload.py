"""Seeded random work for real Fluxion, and an audit of what it then did."""

import json
import time
from collections import defaultdict

from support.jobs import shares_of
from support.oracle import fits


def random_request(rng, machine, nodes):
    """One that stock Fluxion can satisfy on the empty cluster."""
    domain = max(map(len, machine.domain_cores.values()))
    gpus = len(machine.gpu_domains)
    while True:
        request = {
            "n": rng.choice([1, 1, 1, 2, 2, 3, 4, 5, rng.randint(1, gpus * nodes)]),
            "c": rng.choice([1, 2, 2, 4, rng.randint(1, domain), rng.randint(1, machine.cores)]),
            "g": rng.choice([0, 1, 1, 1, 1, 2, 2, 4, rng.randint(1, gpus)]),
        }
        if rng.random() < 0.35:
            request["N"] = rng.randint(1, min(nodes, request["n"]))
            request["exclusive"] = rng.random() < 0.15
        if fits(machine.room(request["c"], request["g"]), nodes, **request):
            return request


class Workload:
    """Cancels running jobs only, so every job that is submitted has to run."""

    def __init__(self, jobs, machine, nodes, rng):
        self.jobs, self.machine, self.nodes, self.rng = jobs, machine, nodes, rng
        self.requests = {}
        self.active = []

    def submit(self, count, **extra):
        requests = [random_request(self.rng, self.machine, self.nodes) for _ in range(count)]
        for request in requests:
            request["topo"] = {"policy": self.rng.choice(["prefer", "wait"])}
        for request, jobid in zip(
            requests, self.jobs.call("submit", [r | extra for r in requests])
        ):
            assert isinstance(jobid, int), f"{request} was refused: {jobid}"
            self.requests[jobid] = request
            self.active.append(jobid)

    def running(self):
        return [job for job, r in zip(self.active, self.jobs.call("lookup", self.active, "R")) if r]

    def end(self, jobids):
        self.jobs.call("wait", jobids, "start")
        for jobid in jobids:
            self.jobs.rpc("job-manager.raise", id=jobid, type="cancel", severity=0, note="ours")
        self.jobs.call("wait", jobids, "clean")
        self.active = [jobid for jobid in self.active if jobid not in jobids]

    def end_some(self):
        deadline = time.monotonic() + 60
        while not (running := self.running()):
            assert time.monotonic() < deadline, f"nothing runs, and {self._first_stuck()}"
            time.sleep(0.003)
        self.end(self.rng.sample(running, (len(running) + 1) // 2))

    def finish(self):
        while self.active:
            self.end_some()

    def _first_stuck(self):
        jobid = self.active[0]
        return f"{self.requests[jobid]} has {self.jobs.events(jobid)[-2:]}"

    def audit(self, excused=()):
        """Returns how many jobs were aligned, of those that could be and waited for that."""
        jobids = list(self.requests)
        held = defaultdict(list)
        aligned = 0
        logs, grants = (self.jobs.call("stored", jobids, key) for key in ("eventlog", "R"))
        for jobid, log, r in zip(jobids, logs, grants):
            request, events = self.requests[jobid], [json.loads(x) for x in log.splitlines()]
            notes = [e["context"]["note"] for e in events if e["name"] == "exception"]
            assert notes == ["ours"], f"{request} was killed or denied: {notes}"
            grant = shares_of(json.loads(r))
            self._check_counts(request, grant)
            if self.can_align(request, self.nodes) and jobid not in excused:
                assert self.machine.is_aligned(grant, request["c"], request["g"]), (request, grant)
                aligned += 1
            times = {event["name"]: event["timestamp"] for event in events}
            for rank, share in grant.items():
                for kind, ids in share._asdict().items():
                    for i in ids:
                        held[rank, kind, i].append((times["alloc"], times["free"]))
        for resource, spans in held.items():
            spans.sort()
            for (_, freed), (taken, _) in zip(spans, spans[1:]):
                assert freed <= taken, f"{resource} was given out twice"
        return aligned

    def can_align(self, request, nodes):
        if not request["g"] or request.get("exclusive") or request["topo"]["policy"] != "wait":
            return False
        return fits(self.machine.aligned_room(request["c"], request["g"]), nodes, **request)

    def _check_counts(self, request, grant):
        n, c, g, nodes = request["n"], request["c"], request["g"], request.get("N")
        got = [(len(share.cores), len(share.gpus)) for share in grant.values()]
        if request.get("exclusive"):
            assert got == [(self.machine.cores, len(self.machine.gpu_domains))] * nodes, request
        elif nodes:
            assert got == [(-(-n // nodes) * c, -(-n // nodes) * g)] * nodes, (request, grant)
        else:
            # No slot may lie across two nodes.
            assert all(cores % c == 0 and gpus == cores // c * g for cores, gpus in got), request
            assert sum(cores for cores, _ in got) == n * c, (request, grant)
