"""What an instance does for its waiting jobs when it starts again, before it schedules any."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from flux_topo.flux.broker import Broker
from flux_topo.flux.config import has_rewrite
from flux_topo.flux.jobs import waiting_jobs
from flux_topo.instance.cluster_view import read_cluster, settings_in_force
from flux_topo.instance.replan import replan_waiting_jobs


def replan_after_restart(handle: Any) -> None:
    """Plan them again, since R may now have other nodes or ranks."""
    broker = Broker(handle)
    if waiting_jobs(broker) and has_rewrite(broker.config()):
        cluster = read_cluster(broker, settings_in_force(broker))
        # The other nodes are offline only because they have not joined yet.
        replan_waiting_jobs(broker, replace(cluster, down=frozenset()))
