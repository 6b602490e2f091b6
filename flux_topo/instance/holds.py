"""What an admin's commands tell the rewrite: the nodes that are held, and a pause.

A restart of the instance ends both.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator

from flux_topo.instance.broker import Broker
from flux_topo.model import idset

#: Seconds for which the rewrite may act on a view of the instance without checking it.
MAX_AGE = 0.25
#: Seconds after which a pause ends by itself, in case whoever began it is killed.
LONGEST_PAUSE = 3600

# Broker attributes are the one store that every user can read, and "test." is the one prefix under
# which Flux lets a plugin change them.
_HELD = "test.topo.held"
_PAUSED_UNTIL = "test.topo.paused-until"


def held_ranks(broker: Broker) -> frozenset[int]:
    return frozenset(idset.parse(broker.attribute(_HELD, rank=0) or ""))


def set_held_ranks(broker: Broker, ranks: Iterable[int]) -> None:
    _set(broker, _HELD, idset.encode(ranks))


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
