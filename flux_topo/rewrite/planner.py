"""Choose the form of a request under its policy. Fluxion still decides where and when it runs."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from flux_topo.errors import NeverFits
from flux_topo.model.idset import Ids
from flux_topo.rewrite.cluster import Cluster
from flux_topo.rewrite.constraints import matching
from flux_topo.rewrite.forms import Form, Nodes, Search
from flux_topo.rewrite.pools import access_of, other_gpus_in_queues, with_other_gpus
from flux_topo.rewrite.request import Request, Shape
from flux_topo.settings import STRICT_POLICIES


class Plan(NamedTuple):
    #: None leaves the job's resources alone.
    form: Form | None
    policy: str
    #: "aligned": each slot in one domain. "split": each slot in equal parts that are aligned.
    #: "wide": each slot in neighbouring domains. "plain": wherever Fluxion likes.
    placement: str
    #: Why a GPU job may not be aligned.
    note: str | None
    #: The ranks that may run it.
    ranks: frozenset[int]
    #: The ranks that a constraint must keep it off.
    barred: Ids


class _Choice(NamedTuple):
    form: Form
    placement: str


def plan(request: Request, cluster: Cluster) -> Plan:
    """Raises NeverFits when no node, even empty, could meet what the job insists on."""
    policy = request.policy or cluster.policy_for(request.queue)
    eligible = matching(json.loads(request.constraints), cluster.resources) - cluster.excluded
    search = Search(
        cluster.layout,
        _by_kind(eligible, cluster),
        access_of(request, cluster),
        cluster.node_limit(request.queue),
        request.nic,
    )
    shape = request.shape
    if shape is None:
        return _plan_unknown_form(request, policy, search, cluster)
    if cluster.whole_nodes:
        shape = shape._replace(exclusive=True)

    def choose(search: Search, shape: Shape = shape) -> _Choice | None:
        return _choose(search, shape, policy, request.together)

    choice = choose(search)
    if choice is None:
        if (policy in STRICT_POLICIES and shape.gpus) or request.insists or search.access.closed:
            raise NeverFits(_refusal(request, shape, policy, cluster, lambda s: choose(search, s)))
        # Fluxion will say so, or for --requires take other GPUs of the node too, as it always did.
        note = "its pool has too few GPUs for it" if search.access.wanted and shape.gpus else None
        return Plan(None, policy, "plain", note, frozenset(), ())

    up = {kind: ranks - cluster.down for kind, ranks in search.nodes.items()}
    if policy == "best-effort" and not choice.form.fits(up):
        # Better less local now than waiting for nodes that may never come back.
        choice = choose(replace(search, nodes=up)) or choice

    spared: frozenset[int] = frozenset()
    large = cluster.settings.placement.large_gpus
    if cluster.spares_room and not shape.exclusive and shape.total_slots * shape.gpus < large:
        # Sparing never costs a job its place or its alignment.
        for ranks, small in (cluster.held | cluster.kept, True), (cluster.held, False):
            rest = _by_kind(eligible - ranks, cluster)
            other = choose(replace(search, nodes=rest, small=small and policy != "none"))
            working = _by_kind(eligible - ranks - cluster.down, cluster)
            if other and other.placement == choice.placement and other.form.fits(working):
                choice, spared = other, ranks & eligible
                break

    form = choice.form
    ranks = frozenset(rank for kind in form.room for rank in search.nodes[kind]) - spared
    barred = spared.union(*(search.nodes[kind] for kind in form.unfit))
    if search.access.closed or request.insists:
        # A pool that its queue requires is no wish of its own.
        own = search.access if request.insists else search.access._replace(wanted=None)
        barred |= other_gpus_in_queues(cluster, own) - eligible
    note = _note(choice, policy, cluster) if shape.gpus and not shape.exclusive else None
    return Plan(form, policy, choice.placement, note, ranks, tuple(sorted(barred)))


def _choose(search: Search, shape: Shape, policy: str, together: bool) -> _Choice | None:
    if together:
        return _first((replace(search, max_span=1).together(shape), "aligned"))
    if shape.exclusive and shape.gpus and policy in STRICT_POLICIES and search.layout.types:
        # The shell aligns the tasks of a whole node, provided that the node has room for that.
        shared = _choose(search, shape._replace(exclusive=False), policy, together)
        form = shared and search.plain(shape)
        if not shared or not form:
            return None
        room = {kind: n for kind, n in form.room.items() if kind in shared.form.room}
        form = form._replace(room=room, unfit=form.unfit | (form.room.keys() - room.keys()))
        return _Choice(form, "plain") if form.fits(search.nodes) else None
    if shape.exclusive or not shape.gpus:
        return _first((search.plain(shape), "plain"))
    if policy in STRICT_POLICIES:
        spans = [1] if policy == "single-numa-node" else search.fewest_domains(shape)
        return next(filter(None, (_within(search, shape, n, spans[0]) for n in spans)), None)
    if policy == "none":
        # A lane is still the only way to one of two models on a node, or to a domain with a NIC.
        plain, whole = search.plain(shape), search.whole(shape)
        if whole and (not plain or plain.unfit & whole.room.keys()):
            return _Choice(whole, "plain")
        return _first((plain, "plain"))
    return _best_effort(search, shape)


def _within(search: Search, shape: Shape, span: int, fewest: int) -> _Choice | None:
    bound = replace(search, max_span=span)
    placement = "aligned" if span == 1 else "wide"
    split = bound.split(shape, span) if span == fewest > 1 else None
    whole, plain = bound.whole(shape), bound.plain(shape)
    if plain and (not whole or plain.capacity(search.nodes) >= whole.capacity(search.nodes)):
        whole = plain
    return _first((_if_as_good(split, whole, shape, search), "split"), (whole, placement))


def _best_effort(search: Search, shape: Shape) -> _Choice | None:
    plain, whole = search.plain(shape), search.whole(shape)
    if plain and max(plain.spans.values()) == 1 and not plain.unfit:
        return _Choice(plain, "aligned" if all(kind.label for kind in plain.room) else "plain")
    spans = [span for kind, span in whole.spans.items() if kind.label] if whole else []
    if whole and 1 in spans:
        return _Choice(whole, "aligned" if max(spans) == 1 else "wide")
    most = max((len(kind.gpus) for kind in search.nodes), default=0)
    splits = (search.split(shape, parts) for parts in range(2, min(shape.gpus, most) + 1))
    split = next((form for form in splits if form and any(k.label for k in form.room)), None)
    # Lanes on nodes without topology gain nothing, and would keep the job off the others.
    whole = whole if spans or not plain else None
    if plain and not plain.unfit:  # Nor is half an alignment worth a whole class of nodes.
        needed = plain.count(search.nodes)
        split, whole = (
            f if f and f.count(search.nodes) >= needed else None for f in (split, whole)
        )
    return _first(
        (_if_as_good(split, whole, shape, search), "split"), (whole, "wide"), (plain, "plain")
    )


def _if_as_good(
    split: Form | None, whole: Form | None, shape: Shape, search: Search
) -> Form | None:
    """A split gives every GPU its own cores, but is not worth more nodes, or fewer to pick from."""
    if not split or not whole:
        return split
    fewest = shape.nodes or -(-shape.slots // max(whole.room.values()))
    enough = split.count(search.nodes) >= whole.count(search.nodes)
    return split if enough and (split.shape.nodes or 0) <= fewest else None


def _first(*options: tuple[Form | None, str]) -> _Choice | None:
    return next((_Choice(form, placement) for form, placement in options if form), None)


def _plan_unknown_form(request: Request, policy: str, search: Search, cluster: Cluster) -> Plan:
    """We cannot tell what it takes from a node, so it stays off every node with a closed GPU."""
    if request.policy in STRICT_POLICIES or request.together or request.nic:
        raise NeverFits("topology options need plain counts of nodes, slots, cores and GPUs")
    barred = with_other_gpus(cluster, search.access)
    ranks = frozenset().union(*search.nodes.values()) - barred
    return Plan(None, policy, "plain", None, ranks, tuple(sorted(barred)))


def _by_kind(ranks: Iterable[int], cluster: Cluster) -> Nodes:
    wanted = frozenset(ranks)
    found = {kind: wanted.intersection(all_) for kind, all_ in cluster.resources.kinds.items()}
    return {kind: ranks for kind, ranks in found.items() if ranks}


def _note(choice: _Choice, policy: str, cluster: Cluster) -> str | None:
    if policy == "none":
        return None
    if choice.placement == "plain":
        return cluster.why_no_lanes or "the nodes have no room to align all of its slots"
    if choice.placement == "wide":
        return "a slot needs more than one domain"
    return None if choice.form.local else "some GPUs here have too few cores beside them"


def _refusal(
    request: Request, shape: Shape, policy: str, cluster: Cluster, fits: Callable[[Shape], object]
) -> str:
    terms = [f"policy {policy}"] * (policy in STRICT_POLICIES and shape.gpus > 0)
    terms += [f"--topo-gpu={request.gpu}"] * (request.gpu is not None)
    terms += [f"--topo-{name}" for name in ("together", "nic", "share") if getattr(request, name)]
    what = f"with {' and '.join(terms)}" if terms else "outside the reserved and shared pools"
    if cluster.lanes_off:
        return f"{shape} cannot be placed {what} at present: {cluster.lanes_off}"
    message = f"{shape} can never fit {what}"
    if request.together and shape.exclusive:
        return f"{message}: it would get whole nodes, with all of their domains"
    if largest := largest_fit(shape, fits):
        return f"{message}; the largest shape that would is {largest}"
    return f"{message}: {cluster.why_no_lanes or 'no eligible node has room for any shape'}"


def largest_fit(shape: Shape, fits: Callable[[Shape], object]) -> Shape | None:
    """`shape`, cut down until it `fits`: nodes and slots give way before cores, and GPUs last."""
    best = Shape(shape.nodes and 1, 1, 1, min(shape.gpus, 1), shape.exclusive)
    if not fits(best):
        return None
    for name in "gpus", "cores", "slots", "nodes":
        low, high = getattr(best, name) or 0, getattr(shape, name) or 0
        while low < high:
            middle = (low + high + 1) // 2
            larger = best._replace(**{name: middle})  # type: ignore[arg-type]
            if fits(larger):
                best, low = larger, middle
            else:
                high = middle - 1
    return best
