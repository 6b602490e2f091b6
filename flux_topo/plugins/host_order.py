"""Keep a starting instance from scheduling on a graph whose ranks are other hosts.

Flux ranks a configured R in the order of bootstrap.hosts, and leaves its graph as it is.
"""

from __future__ import annotations

from typing import Any

from flux_topo.flux.broker import Broker
from flux_topo.flux.fluxion import FEASIBILITY, RESOURCE
from flux_topo.graph.lanes import layout_of
from flux_topo.model.loading import read_resources


def drop_misordered_graph(handle: Any) -> str | None:
    """Tell Fluxion, before it loads, to read R without such a graph. Returns why, if it did."""
    broker = Broker(handle)
    resources, config = broker.resources(), broker.config()
    if not layout_of(resources).types:
        return None
    # Fluxion could say what the graph has, but rc1 would then wait minutes for a large one.
    path = config["resource"]["path"]
    written = {(rank, host.name) for rank, host in read_resources(path).hosts.items()}
    if all((rank, host.name) in written for rank, host in resources.hosts.items()):
        return None
    for module in RESOURCE, FEASIBILITY:
        config.setdefault(module, {})["load-format"] = "rv1exec_force"
    broker.load_config(config)
    return f"{path} does not rank its hosts as bootstrap.hosts does; flux topo reload mends it"
