"""What the instance tells the rewrite: held nodes, a policy, and the last good settings.

A restart of the instance ends them all.
"""

from __future__ import annotations

from collections.abc import Iterable

from flux_topo.flux.broker import Broker
from flux_topo.model import idset

#: Seconds for which the rewrite may act on a view of the instance without checking it.
MAX_AGE = 0.25

# Broker attributes are the one store that every user can read, and "test." is the one prefix under
# which Flux lets a plugin change them.
_HELD = "test.topo.held"
_POLICY = "test.topo.policy"
_SETTINGS = "test.topo.settings"


def held_ranks(broker: Broker) -> frozenset[int]:
    return frozenset(idset.parse(broker.attribute(_HELD, rank=0) or ""))


def set_held_ranks(broker: Broker, ranks: Iterable[int]) -> None:
    _set(broker, _HELD, idset.encode(ranks))


def inherited_policy(broker: Broker) -> str | None:
    """The policy of the job that the instance is, unless that is the site's."""
    return broker.attribute(_POLICY, rank=0)


def set_inherited_policy(broker: Broker, policy: str) -> None:
    _set(broker, _POLICY, policy)


def last_good_settings(broker: Broker) -> str:
    """The text of the site's file when it last had no error."""
    return broker.attribute(_SETTINGS, rank=0) or ""


def set_last_good_settings(broker: Broker, text: str) -> None:
    _set(broker, _SETTINGS, text)


def _set(broker: Broker, name: str, value: str) -> None:
    broker.rpc("attr.set", {"name": name, "value": value}, rank=0)
