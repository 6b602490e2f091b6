"""Guests keep the site's racks and SSDs, and can use its switches."""

import json

import pytest
from support.racks import assert_kept, drawn, in_one_rack, racked
from support.system import system

pytestmark = pytest.mark.flux

RV1 = '[sched-fluxion-resource]\nmatch-format = "rv1"\n'


def test_a_guests_job_keeps_its_rack_and_ssd_and_a_restart_keeps_the_graph():
    def start(user):
        jobspec = in_one_rack(2, ssd=50, exclusive=True, command=("sleep", "inf"))
        jobspec["attributes"]["system"] |= {
            "environment": {"PATH": site.env["PATH"]},
            "shell": {"options": {"cpu-affinity": "off"}},
        }
        job = user.flux("job", "submit", stdin=json.dumps(jobspec))
        user.flux("job", "wait-event", "--timeout=60", "-pexec", job, "shell.start")
        paths = drawn(json.loads(user.flux("job", "info", job, "R")))[0]
        assert sum("ssd" in path for path in paths) == 1
        return job

    def run_aligned(user):
        job = user.flux("submit", "-c4", "-g2", "true")
        user.flux("job", "status", job)
        assert 'verdict="pass"' in user.flux("job", "eventlog", "-pexec", job)
        why = json.loads(user.flux("topo", "why", "--json", job))
        assert why["landing"]["alignment"] == "aligned"

    with system(config=RV1, start=False) as site:
        path = site.etc / "system/R"
        old = racked(json.loads(site.path(path).read_text()), root="hetchy")
        site.write(path, json.dumps(old))
        site.start()
        before = start(site.alice)
        site.deploy()
        assert_kept(old, json.loads(site.path(path).read_text()))
        run_aligned(site.bob)
        after = start(site.login("bob", "n2"))
        assert site.owner.flux("jobs", "-no", "{state}", before, after).split() == ["RUN", "RUN"]
        site.restart()
        start(site.alice)
        run_aligned(site.bob)
        site.root.flux("topo", "doctor")


def test_a_guest_on_any_node_gets_one_switch():
    with system() as site:
        site.write(site.etc / "racks.csv", "host,rack\nn0,a\nn1,b\nn2,a\nn3,b\n")
        site.write(site.etc / "topo.toml", f'graph.switches = "{site.etc}/racks.csv"\n')
        site.deploy()
        for host in "n0", "n3":
            alice = site.login("alice", host)
            for options in (), ("--topo-switch",):
                hosts = alice.flux("run", "-N2", *options, "hostname").split()
                assert sorted(hosts) in (["n0", "n2"], ["n1", "n3"])
            assert (
                "never fit"
                in alice.run("flux", "run", "-N3", "--topo-switch", "true", status=1).stderr
            )
            alice.run("flux", "topo", "fit", "-N2", "--topo-switch")
            alice.run("flux", "topo", "fit", "-N3", "--topo-switch", status=4)
