"""Slots of several GPUs prefer or require linked ones, on real Fluxion."""

import contextlib
import random

import pytest
from support.captures import capture
from support.jobs import Refused, sandbox_jobs
from support.linked import PAIRS, QUADS, is_dealt_in, linked_xml
from support.machines import SAMPLE

pytestmark = pytest.mark.flux
LINKED = {"linked": True}


@contextlib.contextmanager
def cluster(folder, *xmls, settings=""):
    (folder / "nodes").mkdir()
    for rank, xml in enumerate(xmls):
        (folder / f"nodes/n{rank}.xml").write_text(xml)
    (folder / "topo.toml").write_text(settings)
    env = {"FLUX_TOPO_CONFIG": folder / "topo.toml"}
    with sandbox_jobs("--inventory", folder / "nodes", env=env) as jobs:
        yield jobs


def gpus(jobs, **request):
    [share] = jobs.start(**request).values()
    return tuple(sorted(share.gpus))


def leave_free(jobs, free):
    held = {}
    for _ in range(8):
        jobid = jobs.submit(g=1)
        held[min(jobs.grant(jobid)[0].gpus)] = jobid
    jobs.cancel(*(held[gpu] for gpu in free))
    return held


class TestPairs:
    @pytest.fixture(scope="class")
    @classmethod
    def node(cls, tmp_path_factory):
        with cluster(tmp_path_factory.mktemp("pairs"), linked_xml(PAIRS)) as jobs:
            yield jobs

    @pytest.fixture
    def jobs(self, node):
        yield node
        node.clear()

    def test_small_jobs_break_one_pair_at_a_time(self, jobs):
        assert tuple(sorted(gpus(jobs, g=1) + gpus(jobs, g=1))) in PAIRS

    @pytest.mark.parametrize("policy", ["prefer", "wait", "single-numa-node"])
    def test_a_slot_takes_the_whole_pair_and_then_what_is_left(self, jobs, policy):
        leave_free(jobs, [0, 2, 3, 5, 6])
        [share] = jobs.start(c=12, g=2, topo={"policy": policy}).values()
        assert (share.gpus, max(share.cores) < 16) == ({0, 2}, True)
        assert gpus(jobs, g=2, topo={"policy": policy}) == (5, 6)

    def test_a_job_that_requires_a_pair_waits_for_one(self, jobs):
        held = leave_free(jobs, [0, 1, 6, 7])
        jobid = jobs.submit(g=2, topo=LINKED)
        assert jobs.is_waiting(jobid)
        assert "in one linked set" in jobs.instance.flux("topo", "why", jobid, status=3)
        jobs.instance.flux("topo", "fit", "-g2", "--topo-linked", status=3)
        jobs.cancel(held[5])
        assert jobs.grant(jobid)[0].gpus == {5, 7}

    def test_more_than_a_set_holds_is_refused(self, jobs):
        with pytest.raises(Refused, match=r"--topo-linked; the largest .* -n1 -c1 -g2"):
            jobs.submit(g=3, topo=LINKED)
        options = "submit", "-N1", "-x", "-g4", "--topo-linked", "true"
        assert "--topo-linked" in jobs.instance.run("flux", *options, status=1).stderr
        assert len(gpus(jobs, N=1, n=4, g=2, exclusive=True, topo=LINKED)) == 8

    def test_together_asks_for_links_among_all_slots(self, jobs):
        leave_free(jobs, [1, 3, 6, 7])
        assert gpus(jobs, n=2, g=1, topo={"together": True, **LINKED}) == (1, 3)


@pytest.mark.parametrize(("sets", "domains"), [(PAIRS, 1), (PAIRS, 2), (QUADS, 4)], ids=str)
def test_a_job_starts_exactly_when_counting_says_it_can(tmp_path, sets, domains):
    rng, running, size = random.Random(domains), {}, len(sets[0])
    with cluster(tmp_path, linked_xml(sets, domains)) as jobs:
        for step in range(70):
            required, g = rng.random() < 0.5, rng.choice([1, 2, 2, size])
            n, c = rng.choice([1, 1, 2]), rng.choice([1, 3, 7, 10])
            free = set(range(8)).difference(*(share.gpus for share in running.values()))
            room = sum(len(free & set(ids)) // g for ids in (sets if required else [free]))
            cores = 32 - sum(len(share.cores) for share in running.values())
            jobid = jobs.submit(n=n, c=c, g=g, topo={"linked": required})
            grant = jobs.grant(jobid)
            assert bool(grant) == (room >= n and cores >= n * c), (step, n, c, g, required, free)
            if grant:
                running[jobid] = grant[0]
                assert (grant[0].gpus <= free, len(grant[0].gpus)) == (True, n * g)
                assert not required or is_dealt_in(grant[0].gpus, g, sets)
            else:
                ended = rng.choice(sorted(running))
                jobs.cancel(jobid, ended)
                del running[ended]
            if step == 35:
                jobs.reload_scheduler()
        jobs.clear()
        assert len(gpus(jobs, c=32, g=8)) == 8


def test_a_slot_wider_than_a_domain_prefers_a_set_and_keeps_its_cores_near(tmp_path):
    with cluster(tmp_path, linked_xml(QUADS, 4)) as jobs:
        [share] = jobs.start(c=8, g=4).values()
    assert tuple(sorted(share.gpus)) in QUADS
    assert sorted(core // 8 for core in share.cores) == sorted([g // 2 for g in share.gpus] * 2)


def test_nodes_without_links_are_barred_and_fully_linked_ones_need_no_lane(tmp_path):
    xmls = linked_xml([range(8)]), linked_xml(PAIRS), linked_xml(PAIRS), SAMPLE.read_text()
    with cluster(tmp_path, *xmls) as jobs:
        assert set(jobs.start(g=8, topo=LINKED)) == {0}
        assert set(jobs.start(n=8, g=2, topo=LINKED)) == {1, 2}
        assert all(jobs.is_waiting(jobs.submit(g=g, topo=LINKED)) for g in (2, 3))


def test_links_do_not_open_a_reserved_pool(tmp_path):
    xml = linked_xml([(0, 2), (1, 3), (5, 7)], products=["2331", "20b5"] * 4)
    with cluster(tmp_path, xml, settings="pools.nvidia-a100-80gb.reserved = true") as jobs:
        assert gpus(jobs, g=2, topo=LINKED) == (0, 2)
        assert gpus(jobs, g=2) == (4, 6)
        assert gpus(jobs, g=2, topo={"gpu": "nvidia-a100-80gb", **LINKED}) in [(1, 3), (5, 7)]


def test_the_halves_of_an_mi250x_stay_together_in_two_l3_domains(tmp_path):
    xml = capture("tioga-mi250x").read_text()
    with cluster(tmp_path, xml, settings="graph.domain = 'l3'") as jobs:
        leave_free(jobs, [0, 2, 4, 5, 6])
        assert gpus(jobs, c=4, g=2) == (4, 5)
