"""Placement cases that need real job shells."""

import json

import pytest
from support.instance import sandbox
from support.jobs import jobs_in
from support.oracle import xml_of
from support.site import child, running

pytestmark = pytest.mark.flux


def real_nodes(name, *options):
    return sandbox("--exec", "--xml", xml_of(name), *options)


def test_case_20_an_allocation_runs_all_the_slots_that_it_was_granted():
    with (
        real_nodes("tioga-mi250x") as top,
        child(top, "-n6", "-c10", "-g1") as inner,
        jobs_in(inner) as jobs,
    ):
        assert len({min(jobs.start(c=10, g=1)[0].gpus) for _ in range(6)}) == 6
        jobs.clear()


def test_case_21_the_job_with_remote_cores_runs_and_is_told():
    with real_nodes("pascal-p100") as top:
        first = running(top, "-c18", "-g1")
        told = top.run("flux", "run", "-c18", "-g1", "true").stderr
        assert told.count("this job is not aligned") == 1
        second = json.loads(top.flux("topo", "why", "--json", top.flux("job", "last")))
        assert (second["landing"]["alignment"], second["placement"]) == ("unaligned", "plain")
        assert "Aligned:" in top.flux("topo", "why", first)
        assert "1 free GPU without a free core beside them" in top.flux("topo", "status")

        with child(top, "-n1", "-c18", "-g1") as inner:
            [pool] = json.loads(inner.flux("topo", "status", "--json"))["pools"]
            assert (pool["aligned"], pool["starts"]["1"]["jobs"]) == (False, 1)
            assert json.loads(inner.flux("topo", "fit", "--json", "-g1"))["placement"] != "aligned"
            inner.flux("run", "-g1", "true")
            answer = json.loads(inner.flux("topo", "why", "--json", inner.flux("job", "last")))
            assert answer["landing"]["alignment"] == "unaligned"
            assert answer["placement"] != "aligned"
        top.flux("cancel", first)


def test_a_job_on_several_nodes_is_told_once():
    with real_nodes("sample", "--nodes", 2) as top:
        told = top.run("flux", "run", "-N2", "-n6", "-c10", "-g1", "true").stderr
        assert told.count("this job is not aligned") == 1
        assert "aligned" not in top.run("flux", "run", "-N2", "-n16", "-c4", "-g1", "true").stderr
