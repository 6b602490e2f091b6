import json
import re
import xml.etree.ElementTree as ElementTree

import pytest
from support import captures
from support.captures import EXPECTED, capture, ids
from support.commands import refusal, topo
from support.machines import FIXTURES, SAMPLE, TOP

SVG = "{http://www.w3.org/2000/svg}"
NARROW = {"COLUMNS": 40, "PYTHONIOENCODING": "utf-8"}


def boxes(*arguments, **options):
    """The text of each box, when they stand one below the other."""
    return re.findall("┌(.*?)┘", topo("show", *arguments, env=NARROW, **options).stdout, re.S)


def gpu_ids(box):
    return [i for text in re.findall(r"│ GPU (\S+)", box) for i in ids(text)]


def test_each_box_holds_what_belongs_together():
    first, second = boxes("--xml", SAMPLE)
    assert "cores 0-15 (CPUs 0-15,32-47)" in first
    assert (gpu_ids(first), gpu_ids(second)) == ([4, 5, 6, 7], [0, 1, 2, 3])
    assert "mlx5_1" in first
    assert "mlx5_0" in second


@pytest.mark.parametrize("name", captures.names())
def test_every_capture_is_drawn_whole(name):
    drawn, facts = boxes(capture(name)), EXPECTED[name]
    cores = [i for box in drawn for text in re.findall(r"│ cores (\S+)", box) for i in ids(text)]
    assert sorted(cores) == list(range(facts["cores"]))
    for gpu in facts["gpus"]:
        [box] = [box for box in drawn if gpu["pci"] in box]
        assert f"NUMA {gpu['numa'][0]}," in box


def test_other_levels():
    assert len(boxes(SAMPLE, "--domain", "l3")) == 4
    assert len(boxes(FIXTURES / "gpuless-domains.xml", "--domain", "SOCKET")) == 2


def test_odd_places_are_remarked_on():
    text = topo("show", *(FIXTURES / f"{n}.xml" for n in ("odd-locality", "memory-only"))).stdout
    for remark in "local to NUMA 0-1", "no cores", "Memory only: NUMA 2 (256 GiB)", "#0-1":
        assert remark in text


def test_a_wide_terminal_has_boxes_side_by_side_and_an_ascii_one_has_ascii():
    env = {"COLUMNS": 120, "PYTHONIOENCODING": "ascii"}
    lines = topo("show", SAMPLE, env=env).stdout.splitlines()
    assert re.fullmatch(r"\+- Package 0.*\+ \+- Package 1.*\+", lines[1])
    assert max(map(len, lines)) <= 120


@pytest.fixture
def inventory(tmp_path):
    for host, source in ("a1", SAMPLE), ("a2", SAMPLE), ("b7", FIXTURES / "amd-cpx.xml"):
        (tmp_path / f"{host}.xml").symlink_to(source)
    return tmp_path


def test_a_cluster_has_one_picture_for_each_class(inventory):
    r = topo("encode", "--inventory", inventory).stdout
    for text in topo("show", inventory).stdout, topo("show", "-", stdin=r).stdout:
        heads = re.findall(r"^\w.*GPUs", text, re.M)
        assert heads == [
            "a[1-2]: 2 nodes, each with 32 cores and 8 GPUs",
            "b7: 16 cores and 16 GPUs",
        ]
    assert "encoded by numa" in refusal("show", "-", "--domain", "l3", stdin=r)


def test_only_what_r_holds_is_drawn():
    r = json.loads(topo("encode", "--xml", SAMPLE, "--hosts", "n0", "--lanes", "none").stdout)
    r["execution"]["R_lite"][0]["children"] = {"core": "16-19", "gpu": "1"}
    [box] = boxes("-", stdin=json.dumps(r))
    assert ("cores 16-19" in box, gpu_ids(box)) == (True, [1])
    del r["execution"]["properties"]
    assert "No topology" in boxes("-", stdin=json.dumps(r))[0]


def test_the_picture_in_the_docs_is_current(tmp_path):
    topo("show", "--xml", SAMPLE, "--svg", tmp_path / "node.svg")
    assert (tmp_path / "node.svg").read_text() == (TOP / "docs/images/node.svg").read_text()


def test_svg_nests_cores_and_gpus_in_their_domain():
    root = ElementTree.fromstring(topo("show", SAMPLE, "--svg", "-").stdout)
    domains = [g for g in root.iter(f"{SVG}g") if g.find(f"{SVG}rect[@class='domain']") is not None]
    first, second = ({text.text for text in g.iter(f"{SVG}text")} for g in domains)
    assert {"0", "15", "GPU 4", "NIC mlx5_1"} <= first - second
    assert {"16", "31", "GPU 0", "NIC mlx5_0"} <= second - first


def test_outside_text_stays_text():
    node = json.loads(topo("discover", "--xml", SAMPLE, "--json").stdout)
    node["hostname"] = node["nics"][0]["name"] = "<script>&\x1b[2J"
    for command in ("show", "-"), ("discover", "--xml", "-"):
        assert "<script>&?[2J" in topo(*command, stdin=json.dumps(node)).stdout
    root = ElementTree.fromstring(topo("show", "-", "--svg", "-", stdin=json.dumps(node)).stdout)
    assert "NIC <script>&?[2J" in {text.text for text in root.iter(f"{SVG}text")}


def test_the_table_has_a_row_for_each_thing():
    rows = [line.split() for line in topo("discover", "--xml", SAMPLE).stdout.splitlines()]
    assert "1 1 2-3 16-31 16-31,48-63 256 GiB 32 10" in map(" ".join, rows)
    assert "4 0000:9a:00.0 nvidia H100 80 GiB - 0 0-15" in map(" ".join, rows)
    assert "eno1 0000:e1:00.0 no 0 0-15" in map(" ".join, rows)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"graph": {}}', "a graph without its R"),
        ("[1]", "not a node record"),
        ('Welcome\n{"execution": {"R_lite": []}}', "found 'Welcome"),
    ],
)
def test_other_files_are_refused(text, cause):
    assert cause in refusal("show", "-", stdin=text)


def test_the_sites_domain_level_applies_to_records_and_not_to_r(tmp_path):
    (tmp_path / "topo.toml").write_text('graph.domain = "l3"')
    env = {"FLUX_TOPO_CONFIG": tmp_path / "topo.toml"}
    assert ", by l3" in topo("show", SAMPLE, env=env).stdout
    assert ", by socket" in topo("show", SAMPLE, "--domain=socket", env=env).stdout
    r = topo("encode", "--xml", SAMPLE, "--hosts=n0").stdout
    assert ", by NUMA node" in topo("show", "-", stdin=r, env=env).stdout
