"""Imports point one way and stay light, and every command explains itself."""

import ast
import sys
from pathlib import Path

import pytest
from support.commands import refusal, run, topo

import flux_topo
from flux_topo.cli.commands import group

PACKAGE = Path(flux_topo.__file__).parent
FLOW = [
    {"errors"},
    {"files", "bundled"},
    {"jsonstream"},
    {"model"},
    {"settings"},
    {"discover"},
    {"encode"},
    {"validate"},
    {"rewrite"},
    {"verify"},
    {"instance"},
    {"deploy", "show"},
    {"explain", "health", "api"},
    {"cli"},
    {"__init__", "__main__"},
]
STAGE = {name: i for i, names in enumerate(FLOW) for name in names}


def test_imports_follow_the_flow():
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("flux_topo."):
                other = node.module.split(".")[1]
                assert other == own or STAGE[other] < STAGE[own], f"{path} imports {node.module}"


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("flux_topo.instance.ingest", "click networkx jsonschema yaml cffi _cffi_backend"),
        ("flux_topo.rewrite.planner", "click networkx jsonschema flux cffi _cffi_backend"),
        ("flux_topo.encode.writer", "click networkx jsonschema flux cffi _cffi_backend"),
        ("flux_topo.cli.commands", "networkx jsonschema flux_topo.model"),
    ],
)
def test_what_loads_often_stays_light(module, heavy):
    loaded = run(sys.executable, "-c", f"import sys, {module}; print(*sys.modules)").stdout.split()
    assert module in loaded
    assert set(loaded).isdisjoint(heavy.split())


@pytest.mark.parametrize("name", group.list_commands(None))
def test_every_help_has_examples(name):
    assert f"topo {name}" in topo(name, "--help").stdout.partition("Example")[2]


def test_misuse_gets_one_line():
    assert "No such command" in refusal("encrypt")
    bare = topo(status=None)
    assert "Usage:" in bare.stdout + bare.stderr
