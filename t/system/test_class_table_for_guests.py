"""Guests get their node's label in a system instance, in their allocations, and after a restart."""

import json

import pytest
from support import runtimes
from support.labels import checksum, labels_by_host
from support.site import NVIDIA
from support.system import system

pytestmark = pytest.mark.flux

ON_N1 = "-n1", "-g1", "--requires=host:n1"


def test_guests_find_the_label(tmp_path):
    (tmp_path / "other.xml").write_text(NVIDIA.read_text().replace("mlx5_", "ibp"))
    with system(NVIDIA, tmp_path / "other.xml") as site:
        site.deploy()
        label = labels_by_host(json.loads(site.path(site.etc / "system/R").read_text()))["n1"]

        def check(*command):
            env = runtimes.environment(site.alice.flux(*command, "env"))
            assert env["FLUX_TOPO_NIC"].startswith("ibp")
            return env["FLUX_TOPO_GRANT"].split("/")[1]

        assert check("run", *ON_N1) == checksum(label)
        job = site.alice.flux("job", "last")
        assert check("alloc", *ON_N1, "flux", "run", "-g1") != checksum(label)
        assert json.loads(site.alice.flux("topo", "status", "--json"))["unaligned"] is None

        # Another table, and then a restart, which ends the broker's attributes.
        site.root.run("flux-topo", "encode", "--inventory=nodes", "--domain=socket", "-o", "R")
        site.root.flux("topo", "reload", "R")
        site.restart()
        assert "0000:" in site.alice.flux("topo", "why", job)
        label = labels_by_host(json.loads(site.path(site.etc / "system/R").read_text()))["n1"]
        assert "/by:socket/" in label
        assert check("run", *ON_N1) == checksum(label)
