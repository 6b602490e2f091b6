"""The real captures beside the checkout, and the facts that are known of each."""

import json
from pathlib import Path

import pytest

from harness.machine import ids as ids

SHARED = Path(__file__).resolve().parents[3] / "shared"
_EXPECTED = SHARED / "topologies" / "expected.json"
_ABSENT = "the captures in ../shared are absent"

#: By name, without ".xml".
EXPECTED = {
    name.removesuffix(".xml"): facts
    for name, facts in (json.loads(_EXPECTED.read_text()) if _EXPECTED.exists() else {}).items()
}
#: Those in cloud/, where a GPU may have several NUMA nodes, and a node several fabrics.
CLOUD = {
    f"cloud/{name.removesuffix('.xml')}": facts
    for path in SHARED.glob("topologies/cloud/expected.json")
    for name, facts in json.loads(path.read_text()).items()
}
EVERY = EXPECTED | CLOUD


def shared(relative):
    """A path under ../shared. Skips the test where it is absent."""
    if not (SHARED / relative).exists():
        pytest.skip(_ABSENT)
    return SHARED / relative


def capture(name):
    return shared(f"topologies/{name}.xml")


def names(where=lambda facts: True, among=EXPECTED):
    """Parameters for each capture whose facts pass `where`."""
    absent = pytest.param("absent", marks=pytest.mark.skip(reason=_ABSENT))
    return [name for name, facts in among.items() if where(facts)] or [absent]
