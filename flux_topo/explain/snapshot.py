"""What is free in an instance at one moment."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from flux_topo.encode.fluxion import RESOURCE
from flux_topo.encode.lanes import Layout, layout_of
from flux_topo.files import StrPath, display_name
from flux_topo.instance.broker import Broker, RpcError
from flux_topo.instance.configure import frobnicators, is_rewrite
from flux_topo.instance.view import read_cluster
from flux_topo.model import idset
from flux_topo.model.loading import read_resources
from flux_topo.model.resources import Kind, ResourceSet
from flux_topo.rewrite.cluster import Cluster
from flux_topo.settings import Settings
from flux_topo.validate.labels import check_labels

#: Lane vertices of one type, as (rank, index).
Vertices = frozenset[tuple[int, int]]

NO_REWRITE = "flux-topo's rewrite is not among the instance's frobnicators"


class Usage(NamedTuple):
    """A node, and what jobs and housekeeping have of it. Equal nodes have equal room."""

    kind: Kind
    cores: frozenset[int] = frozenset()
    gpus: frozenset[int] = frozenset()

    @property
    def idle(self) -> bool:
        return not self.cores and not self.gpus


@dataclass(frozen=True)
class Snapshot:
    cluster: Cluster
    #: By rank, for each node that the scheduler has.
    nodes: Mapping[int, Usage]
    #: The ranks that take no job now, and why.
    down: Mapping[int, str] = field(default_factory=dict)
    #: Whether submissions pass through the rewrite.
    rewriting: bool = True
    #: The lanes of a type that jobs hold, or None when Fluxion will not tell us.
    taken_lanes: Callable[[str], Vertices | None] = lambda lane: None

    @cached_property
    def layout(self) -> Layout:
        """The lanes in R. A waiting job may name one although new jobs may not."""
        return layout_of(self.cluster.resources)

    @property
    def why_unaligned(self) -> str | None:
        """Why no new job is aligned, or None when jobs are."""
        return self.cluster.why_no_lanes or (None if self.rewriting else NO_REWRITE)

    def emptied(self) -> Snapshot:
        """The same nodes, all up and with no jobs."""
        nodes = {rank: Usage(usage.kind) for rank, usage in self.nodes.items()}
        return Snapshot(self.cluster, nodes, rewriting=self.rewriting)


def offline_snapshot(path: StrPath, settings: Settings) -> Snapshot:
    """An idle instance of the R in `path`, set up as flux-topo would."""
    resources = read_resources(path)
    check_labels(resources, display_name(path))
    nodes = {rank: Usage(kind) for kind, ranks in resources.kinds.items() for rank in ranks}
    return Snapshot(Cluster(resources, settings), dict(sorted(nodes.items())))


def live_snapshot(broker: Broker, settings: Settings) -> Snapshot:
    """Any user may ask."""
    cluster = read_cluster(broker, settings)
    check_labels(cluster.resources, "the instance's R")
    # The job manager's account, which includes housekeeping and never waits for a match.
    status = broker.rpc("resource.sched-status", rank=0)
    known, down, used = (
        ResourceSet.from_json(status[key], "the scheduler's status").hosts
        for key in ("all", "down", "allocated")
    )
    nodes = {}
    for kind, ranks in cluster.resources.kinds.items():
        for rank in set(ranks) - cluster.excluded:
            host = used.get(rank)
            held = (frozenset(host.cores), frozenset(host.gpus)) if host else ()
            nodes[rank] = Usage(kind, *held)
    reasons = dict.fromkeys(down.keys() | (nodes.keys() - known.keys()), "offline")
    if reasons:
        for targets, drain in broker.rpc("resource.status", rank=0)["drain"].items():
            reason = f"drained: {drain['reason']}" if drain.get("reason") else "drained"
            reasons.update(dict.fromkeys(idset.parse(targets), reason))

    @cache
    def taken_lanes(lane: str) -> Vertices | None:
        most = max(map(len, layout_of(cluster.resources).types[lane].values()))
        return _find_taken(broker, lane, most)

    rewriting = any(map(is_rewrite, frobnicators(cluster.config)))
    return Snapshot(cluster, dict(sorted(nodes.items())), reasons, rewriting, taken_lanes)


def _find_taken(broker: Broker, lane: str, most: int) -> Vertices | None:
    # Without the names, Fluxion would also send every core that is in use.
    query = {"criteria": f"sched-now=allocated and names={lane}[0-{most - 1}]", "format": "jgf"}
    try:
        found = broker.rpc(f"{RESOURCE}.find", query, rank=0)["R"]
    except RpcError as error:
        if error.errno in (errno.EPERM, errno.ENOSYS, errno.ETIMEDOUT):
            return None
        raise
    vertices = [vertex["metadata"] for vertex in found["graph"]["nodes"]] if found else []
    return frozenset((v["rank"], v["id"]) for v in vertices if v["type"] == lane)
