"""What the instance tells the rewrite: held nodes, a pause, a policy, and the last good settings.

A restart of the instance ends them all.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator

from flux_topo.flux.broker import Broker
from flux_topo.model import idset

#: Seconds for which the rewrite may act on a view of the instance without checking it.
MAX_AGE = 0.25
#: Seconds after which a pause ends by itself, in case whoever began it is killed.
LONGEST_PAUSE = 3600

# Broker attributes are the one store that every user can read, and "test." is the one prefix under
# which Flux lets a plugin change them.
_HELD = "test.topo.held"
_PAUSED_UNTIL = "test.topo.paused-until"
_POLICY = "test.topo.policy"
_SETTINGS = "test.topo.settings"
_SWITCHES = "test.topo.switches"


def held_ranks(broker: Broker) -> frozenset[int]:
    return frozenset(idset.parse(broker.attribute(_HELD, rank=0) or ""))


def set_held_ranks(broker: Broker, ranks: Iterable[int]) -> None:
    _set(broker, _HELD, idset.encode(ranks))


def inherited_policy(broker: Broker) -> str | None:
    """The policy of the job that the instance is, unless that is the site's."""
    return broker.attribute(_POLICY, rank=0)


def set_inherited_policy(broker: Broker, policy: str) -> None:
    _set(broker, _POLICY, policy)


def switches(broker: Broker) -> str:
    """The switches in Fluxion's graph, which it shows only to the instance owner."""
    return broker.attribute(_SWITCHES, rank=0) or ""


def set_switches(broker: Broker, text: str) -> None:
    _set(broker, _SWITCHES, text)


def last_good_settings(broker: Broker) -> str:
    """The text of the site's file when it last had no error."""
    return broker.attribute(_SETTINGS, rank=0) or ""


def set_last_good_settings(broker: Broker, text: str) -> None:
    _set(broker, _SETTINGS, text)


def is_paused(broker: Broker) -> bool:
    return float(broker.attribute(_PAUSED_UNTIL, rank=0) or 0) > time.time()


@contextlib.contextmanager
def pause_rewrite(broker: Broker) -> Iterator[None]:
    """No rank names a lane during this block."""
    _set(broker, _PAUSED_UNTIL, str(time.time() + LONGEST_PAUSE))
    try:
        time.sleep(2 * MAX_AGE)  # Views expire, and jobs that were rewritten reach the queue.
        yield
    finally:
        _set(broker, _PAUSED_UNTIL, "0")


def _set(broker: Broker, name: str, value: str) -> None:
    broker.rpc("attr.set", {"name": name, "value": value}, rank=0)
