"""A site's racks and SSDs outlast encode --amend, reload and allocations."""

import json

from support.commands import refusal, topo
from support.jobs import shares_of
from support.racks import assert_kept, drawn, racked
from support.site import ADDRESSES, NVIDIA, flat_r

from flux_topo.discover import read_node


def flat(hosts=4):
    return flat_r([read_node(NVIDIA)] * hosts)


def amend(path, r, *options, **more):
    path.write_text(json.dumps(r))
    topo("encode", "--xml", NVIDIA, "--amend", path, "-o", path, *options, **more)
    return json.loads(path.read_text())


def test_amending_keeps_every_vertex_edge_path_and_property(tmp_path):
    old = racked(flat(), root="hetchy")
    vertices, _ = drawn(old)
    vertices["/hetchy/rack0/n1"]["properties"] |= {"bmc": "10.0.0.1", "water-cooled": ""}
    vertices["/hetchy/rack0/n1/gpu3"] |= {"status": 1, "properties": {"note": "loose"}}
    vertices["/hetchy/rack1/n3"] |= {"type": "storage_node", "id": 3}
    graph = old["scheduling"]["graph"]
    power = {"type": "pdu", "paths": {"containment": "/hetchy/pdu0", "power": "/pdu0"}}
    graph["nodes"].append({"id": "5000", "metadata": power})
    graph["edges"] += [
        {"source": "0", "target": "5000"},
        {"source": "5000", "target": "1", "metadata": {"subsystem": "power"}},
    ]
    new = amend(path := tmp_path / "R", old)
    assert_kept(old, new)
    assert graph["edges"][-1] in new["scheduling"]["graph"]["edges"]
    vertices, edges = drawn(new)
    assert vertices["/hetchy/rack0/n1/gpu3"]["properties"]["pci"] == ADDRESSES[3]
    assert ("/hetchy/rack1/n2/lane0", "/hetchy/rack1/n2/core0") in edges
    assert ("/hetchy", "/hetchy/rack0/n0") not in edges
    text = path.read_text()
    amend(path, new)
    assert path.read_text() == text
    without_lanes = amend(path, new, "--lanes=none")
    assert_kept(old, without_lanes)
    assert drawn(without_lanes)[0].keys() == drawn(old)[0].keys()


def test_the_graph_follows_an_edit_of_r(tmp_path):
    r = amend(path := tmp_path / "R", racked(flat()))
    topo("validate", path)
    r.pop("topo", None)
    r["execution"] = flat()["execution"] | {"nodelist": ["n3", "new", "n1", "n2"]}
    r["execution"]["properties"] = {"debug": "0"}
    vertices, _ = drawn(amend(path, r))
    topo("validate", path)
    nodes = {k: v for k, v in vertices.items() if v["type"] == "node"}
    assert {k.removeprefix("/cluster0/"): v["rank"] for k, v in nodes.items()} == {
        "rack1/n3": 0,
        "new": 1,
        "rack0/n1": 2,
        "rack1/n2": 3,
    }
    assert [v["name"] for v in nodes.values() if {"batch", "debug"} & {*v["properties"]}] == ["n3"]


def test_switches_are_refused_where_they_would_bypass_racks(tmp_path):
    (tmp_path / "R").write_text(json.dumps(racked(flat())))
    (tmp_path / "table").write_text("n[0-3] a\n")
    options = "--amend", tmp_path / "R", "--switches", tmp_path / "table"
    assert "already has its nodes in racks" in refusal("encode", "--xml", NVIDIA, *options)


def cores_of(r):
    [cores] = {share.cores for share in shares_of(r).values()}
    vertices = drawn(r)[0].values()
    assert {vertex["id"] for vertex in vertices if vertex["type"] == "core"} == cores
    return set(range(32)) - cores


def test_cores_that_r_or_its_graph_lacks_stay_out(tmp_path):
    fewer = flat()
    for entry in fewer["execution"]["R_lite"]:
        entry["children"]["core"] = "0-29"
    assert cores_of(amend(tmp_path / "R", fewer)) == {30, 31}
    assert cores_of(amend(tmp_path / "R", racked(fewer) | flat())) == {30, 31}


def test_os_cores_are_counted_in_each_domain_and_can_be_given_back(tmp_path):
    def with_count(r, count):
        (tmp_path / "topo.toml").write_text(f"graph.os-cores = {count}")
        return amend(tmp_path / "R", r, env={"FLUX_TOPO_CONFIG": tmp_path / "topo.toml"})

    r = with_count(flat(), 2)
    assert cores_of(r) == cores_of(amend(tmp_path / "R", r)) == {0, 1, 16, 17}
    assert cores_of(with_count(r, 1)) == {0, 16}
    assert cores_of(with_count(r, 0)) == set()
    r = flat(1)
    r["execution"]["R_lite"][0]["children"]["core"] = "0-30"
    assert cores_of(with_count(r, 1)) == {0, 16, 31}
    (tmp_path / "topo.toml").write_text("graph.os-cores = 16")
    env = {"FLUX_TOPO_CONFIG": tmp_path / "topo.toml"}
    assert "leaves a domain no core" in refusal("encode", "--xml", NVIDIA, env=env)
