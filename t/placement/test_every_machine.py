"""Real Fluxion on every machine with GPUs, judged from the jobs' R."""

import random

import pytest
from support.jobs import sandbox_jobs
from support.oracle import Machine, fits, gpu_machines, xml_of
from support.workload import Workload

pytestmark = pytest.mark.flux
NODES = 3


@pytest.fixture(scope="module", params=gpu_machines())
def cluster(request):
    with sandbox_jobs("--xml", xml_of(request.param), "--nodes", NODES) as jobs:
        yield jobs, Machine.named(request.param), request.param


@pytest.mark.parametrize("shape", [{"n": 1}, {"n": 4}, {"N": 1, "n": 2}], ids=str)
def test_usual_requests_are_aligned(cluster, shape):
    jobs, machine, _ = cluster
    assert fits(machine.aligned_room(2, 1), NODES, **shape)
    grant = jobs.start(c=2, g=1, **shape)
    jobs.clear()
    assert machine.is_aligned(grant, 2, 1)
    assert sum(len(share.gpus) for share in grant.values()) == shape["n"]


def test_random_work_with_reloads(cluster):
    jobs, machine, name = cluster
    work = Workload(jobs, machine, NODES, random.Random(name))
    for step in range(104):  # 520 submissions, and as many cancellations
        work.submit(5)
        while len(work.active) > 12:
            work.end_some()
        if step % 15 == 7:
            jobs.reload_scheduler()
    work.finish()
    assert work.audit() > 50
    # Nothing has leaked: one slot can still take all of a node, on every node.
    whole = {"c": machine.cores, "g": len(machine.gpu_domains)}
    assert len(jobs.start(n=NODES, **whole)) == NODES
    jobs.clear()
