"""Write R in the form that one instance's scheduler will read."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from typing import IO, Any

from flux_topo.flux.versions import GRAPH_IN_CHILD, fluxion_version
from flux_topo.graph.lanes import foreign_types
from flux_topo.graph.node_stream import roster_of
from flux_topo.graph.writer import write_r
from flux_topo.instance.allocation import Grant
from flux_topo.model.resources import ResourceSet


def why_no_graph(resources: ResourceSet, grant: Grant | None) -> str | None:
    """Why Fluxion would fail on a graph of `resources`, and take the instance down with it."""
    if grant is None:
        return None
    if not grant.has_graph:
        old = (fluxion_version() or GRAPH_IN_CHILD) < GRAPH_IN_CHILD
        return (
            "this Fluxion is too old for a graph in a child; see flux topo doctor" if old else None
        )
    here, there = resources.hosts.values(), grant.resources.hosts.values()
    if [len(host.cores) for host in here] != [len(host.cores) for host in there]:
        return "Fluxion cannot map the ranks of this instance to those of its parent's graph"
    return None


def lost_types(document: Mapping[str, Any]) -> list[str]:
    """The types in the graph of an R that are not ours."""
    return sorted(foreign_types(document.get("scheduling", {}).get("graph", {}).get("nodes", ())))


def write_for_fluxion(resources: ResourceSet, grant: Grant | None, stream: IO[str]) -> None:
    """Write R with its graph.

    When the instance's job has a graph, Fluxion takes any graph to be that one, and translates its
    ranks and cores from the parent's. So we translate ours to the parent's first.
    """
    if grant is None or not grant.has_graph:
        write_r(roster_of(resources), stream)
        return
    write_r(roster_of(resources), plain := io.StringIO())
    document = json.loads(plain.getvalue())
    ranks = dict(zip(resources.hosts, grant.resources.hosts))
    for vertex in document.get("scheduling", {}).get("graph", {}).get("nodes", ()):
        metadata = vertex["metadata"]
        if (rank := metadata.get("rank")) in ranks:
            metadata["rank"] = ranks[rank]
            if metadata["type"] == "core":
                place = resources.hosts[rank].cores.index(metadata["id"])
                metadata["id"] = grant.resources.hosts[ranks[rank]].cores[place]
    stream.write(json.dumps(document))


def write_for_another(resources: ResourceSet, old: Mapping[str, Any], stream: IO[str]) -> None:
    """Write R with the `scheduling` key that it had, which is not ours to change."""
    kept = {key: old[key] for key in ("scheduling",) if key in old}
    stream.write(json.dumps(resources.to_json() | kept))
