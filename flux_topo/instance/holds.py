"""Choose the nodes to hold and to release, and change the instance's list."""

from __future__ import annotations

import errno
from collections.abc import Iterable, Sequence

from flux_topo.errors import FluxError, InputError
from flux_topo.explain.answer import brief
from flux_topo.explain.snapshot import NO_REWRITE, Snapshot
from flux_topo.explain.status import node_statuses
from flux_topo.flux.broker import Broker, RpcError
from flux_topo.flux.shared_state import held_ranks, set_held_ranks
from flux_topo.model import hostlist
from flux_topo.model.resources import ResourceSet


def named_ranks(hostlists: Sequence[str], resources: ResourceSet) -> frozenset[int]:
    names = dict.fromkeys(name for text in hostlists for name in hostlist.parse(text))
    if not names:
        raise InputError("the hostlist names no host")
    known = {host.name for host in resources.hosts.values()}
    if strangers := [name for name in names if name not in known]:
        raise InputError(f"this instance has no host {brief(hostlist.encode(strangers))}")
    return frozenset(rank for rank, host in resources.hosts.items() if host.name in names)


def stranded_ranks(snapshot: Snapshot) -> frozenset[int]:
    return frozenset(node.rank for node in node_statuses(snapshot.nodes, snapshot) if node.stranded)


def emptied_ranks(snapshot: Snapshot) -> frozenset[int]:
    return snapshot.cluster.held.intersection(r for r, u in snapshot.nodes.items() if u.idle)


def hold(broker: Broker, snapshot: Snapshot, ranks: Iterable[int]) -> None:
    if not snapshot.rewriting:
        raise FluxError(f"a hold would do nothing: {NO_REWRITE}")
    _store(broker, held_ranks(broker).union(ranks))


def release(broker: Broker, ranks: Iterable[int]) -> None:
    _store(broker, held_ranks(broker).difference(ranks))


def _store(broker: Broker, ranks: frozenset[int]) -> None:
    try:
        set_held_ranks(broker, ranks)
    except RpcError as error:
        if error.errno == errno.EPERM:
            raise FluxError("only the instance owner may hold and release nodes") from None
        raise
