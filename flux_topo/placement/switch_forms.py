"""Ask Fluxion for a job's nodes under few switches, and read such a request back.

    xor_slot(1) > lane-part(1) > node(N)                          one switch
    xor_slot(1) > {lane-part-b(m) > lane-part(1) > node(a),       m + 1 switches: m * a + b = N
                   lane-part(1) > node(b)}
    xor_slot(N) > node(1)                                         anywhere, as stock Fluxion

Fluxion gives a job all that is under a slot, so only jobs on whole nodes can have these
alternatives. A job that requires one switch needs none: ``lane-switch(1) > node(N)``.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from flux_topo.graph.switches import PART, PART_ALIAS, SWITCH

#: Fluxion tries sibling resources of this type in turn.
ALTERNATIVE = "xor_slot"

#: Each spread that fails costs a search of the free nodes. More than these gain little.
_MOST_SPREADS, _MOST_OF_ONE_LENGTH = 16, 6


class Parts(NamedTuple):
    """A number of switches, and the number of nodes under each."""

    switches: int
    nodes: int


#: One or two kinds of parts. Fluxion looks for the second only in switches after the first's.
Spread = tuple[Parts, ...]


def spreads(nodes: int, sizes: Sequence[int]) -> tuple[Spread, ...]:
    """Return ways to spread `nodes` over switches of these `sizes`, fewest switches first."""
    sizes, found = sorted(sizes, reverse=True), list[Spread]()
    for count in range(1, min(len(sizes), nodes - 1) + 1):
        row = [s for s in _over(count, nodes, sizes[0]) if _fits(s, sizes)]
        if len(row) > _MOST_OF_ONE_LENGTH:
            last = _MOST_OF_ONE_LENGTH - 1
            row = [row[i * (len(row) - 1) // last] for i in range(last + 1)]
        found += row
        if len(found) >= _MOST_SPREADS:
            break
    return tuple(found[:_MOST_SPREADS])


def _over(count: int, nodes: int, largest: int) -> list[Spread]:
    """Return the spreads over `count` switches, the most even first."""
    if count == 1:
        return [(Parts(1, nodes),)]
    found: list[Spread] = []
    for each in sorted(range(1, largest + 1), key=lambda each: abs(nodes - count * each)):
        many, one = Parts(count - 1, each), Parts(1, nodes - (count - 1) * each)
        if one.nodes == each:
            found.append((Parts(count, each),))
        elif one.nodes > 0:
            found += (many, one), (one, many)
    return list(dict.fromkeys(found))


def _fits(spread: Spread, sizes: Sequence[int]) -> bool:
    needs = sorted((parts.nodes for parts in spread for _ in range(parts.switches)), reverse=True)
    return all(need <= size for need, size in zip(needs, sizes))


def in_one_switch(resources: list[Any]) -> list[Any]:
    return [{"type": SWITCH, "count": 1, "with": resources}]


def in_few_switches(resources: list[Any], choices: Sequence[Spread], cores: int) -> list[Any]:
    """Return alternatives for a request for whole nodes, each of which has at least `cores`."""
    [node] = resources
    [slot] = node["with"]
    # Asking for all cores lets Fluxion skip a spread at its root while too few nodes are free.
    needs = [
        {**leaf, "count": cores if leaf["type"] == "core" else leaf["count"] * slot["count"]}
        for leaf in slot["with"]
    ]

    def entry(parts: Parts, through_alias: bool) -> dict[str, Any]:
        nodes = {**node, "count": parts.nodes, "with": [{**slot, "count": 1, "with": needs}]}
        part = {"type": PART, "count": 1 if through_alias else parts.switches, "with": [nodes]}
        alias = {"type": PART_ALIAS, "count": parts.switches, "with": [part]}
        return alias if through_alias else part

    # Fluxion comes to the aliases first. flux-core takes the job's size from the last alternative.
    forms = [[entry(parts, parts is not s[-1]) for parts in s] for s in choices]
    anywhere = {"type": ALTERNATIVE, "count": node["count"], "with": [{**node, "count": 1}]}
    return [*({"type": ALTERNATIVE, "count": 1, "with": form} for form in forms), anywhere]


def without_switches(resources: Any) -> Any:
    """Undo `in_one_switch` or `in_few_switches`. Other resources are returned as they are."""
    try:
        first, last = resources[0], resources[-1]
        if len(resources) == 1 and first["type"] == SWITCH and first["count"] == 1:
            return first["with"]
        if first["type"] == ALTERNATIVE and first["with"][0]["type"] in (PART, PART_ALIAS):
            [node] = last["with"]
            return [{**node, "count": last["count"] * node["count"]}]
    except (ValueError, TypeError, LookupError):
        pass
    return resources
