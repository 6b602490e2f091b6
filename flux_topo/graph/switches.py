"""The vertices that group nodes by their leaf switch.

    cluster > node                              the stock edges and paths
    cluster > lane-switch > node                one for each switch, which jobs share
    cluster > [lane-part-b >] lane-part > node  several for each switch; a job holds those it uses

Nodes keep their stock paths, by which Fluxion finds a running job's nodes after a reload.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from flux_topo.graph.lanes import CLUSTER
from flux_topo.model import hostlist

#: The hosts of each leaf switch. Switches that share an upper switch are neighbours.
Switches = Mapping[str, Sequence[str]]

SWITCH = "lane-switch"
#: Some of a job's nodes, all under one switch. A jobspec cannot name a type twice, so a part of
#: another size goes through an alias.
PART, PART_ALIAS = "lane-part", "lane-part-b"
#: A vertex without edges, whose properties tell the rewrite about the graph. Its path is the same
#: whatever a site calls its root.
NOTES, NOTES_PATH = "lane-notes", "/flux-topo/notes"
#: In the notes: "NAME=HOSTLIST" for each switch, between spaces.
SWITCHES_PROPERTY = "switches"

#: Each copy makes Fluxion look at a busy node once more in a match that fails.
_MOST_COPIES = 8


class SwitchVertex(NamedTuple):
    metadata: dict[str, Any]
    #: What it has edges to: hosts, and earlier vertices by their position.
    hosts: Sequence[str] = ()
    vertices: Sequence[int] = ()


def switches_in(notes: Mapping[str, str]) -> Switches:
    entries = (entry.partition("=") for entry in notes.get(SWITCHES_PROPERTY, "").split())
    return {name: hostlist.parse(hosts) for name, _, hosts in entries}


def with_only(switches: Switches, hosts: Container[str]) -> Switches:
    """Return `switches` without other hosts, and without the switches that then have none."""
    kept = {name: [host for host in own if host in hosts] for name, own in switches.items()}
    return {name: own for name, own in kept.items() if own}


def notes_of(switches: Switches) -> dict[str, str]:
    text = " ".join(f"{name}={hostlist.encode(hosts)}" for name, hosts in switches.items())
    return {SWITCHES_PROPERTY: text} if text else {}


def notes_vertex(properties: Mapping[str, str]) -> dict[str, Any]:
    paths = {"containment": NOTES_PATH}
    return {"type": NOTES, "name": "notes", "paths": paths, "properties": properties}


def switch_vertices(switches: Switches) -> Iterator[SwitchVertex]:
    """Yield the vertices in the order of their ids. Fluxion tries later ones first."""

    def vertex(kind: str, number: int) -> dict[str, Any]:
        return {"type": kind, "id": number, "paths": {"containment": f"{CLUSTER}/{kind}{number}"}}

    parts = [hosts for hosts in switches.values() for _ in hosts[:_MOST_COPIES]]
    for i, hosts in enumerate(parts):
        yield SwitchVertex(vertex(PART, i), hosts)
    for i in range(len(parts)):
        yield SwitchVertex(vertex(PART_ALIAS, i), vertices=[i])
    for i, (name, hosts) in enumerate(switches.items()):
        yield SwitchVertex(vertex(SWITCH, i) | {"properties": {"name": name}}, hosts)
