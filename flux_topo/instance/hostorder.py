"""Keep a starting instance from scheduling on a graph whose ranks are other hosts."""

from __future__ import annotations

from typing import Any

from flux_topo.encode.lanes import layout_of
from flux_topo.instance import scheduler
from flux_topo.instance.broker import Broker


def drop_misordered_graph(handle: Any) -> str | None:
    """Have Fluxion read R without such a graph, before any job starts. Returns why it did."""
    broker = Broker(handle)
    resources = broker.resources()
    if scheduler.RESOURCE not in scheduler.loaded_modules(broker) or not layout_of(resources).types:
        return None
    ranks = scheduler.misplaced_ranks(broker, resources)
    if not ranks:
        return None
    modules = [
        module._replace(arguments=[*module.arguments, "load-format=rv1exec_force"])
        for module in scheduler.scheduler_modules(broker, broker.rpc("config.get"))
    ]
    scheduler.unload(broker, modules)
    scheduler.load(broker, modules)
    names = resources.hostlist(ranks)
    return f"R's graph does not rank {names} as bootstrap.hosts does; flux topo reload mends it"
