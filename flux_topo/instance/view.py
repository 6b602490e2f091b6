"""A running instance as the planner must know it: its R, what is down or held, and Fluxion."""

from __future__ import annotations

import errno
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from flux_topo.encode.fluxion import (
    CLUSTER,
    FEASIBILITY,
    LAYOUT_PROPERTY,
    RESOURCE,
    filters_allow_lanes,
)
from flux_topo.encode.lanes import DOMAIN, Layout, layout_of
from flux_topo.instance.broker import TIMEOUT, Broker, RpcError
from flux_topo.instance.holds import held_ranks, is_paused
from flux_topo.model import idset
from flux_topo.model.resources import ResourceSet
from flux_topo.rewrite.cluster import Cluster
from flux_topo.settings import Settings

_HIDDEN = "the prune-filters of {} hide every lane"
_BRIEF = 0.02


class _Verdict(NamedTuple):
    #: Why Fluxion could match no lane. None when it can.
    lanes_off: str | None
    #: Its match policy gives every job whole nodes.
    whole_nodes: bool


def read_cluster(broker: Broker, settings: Settings) -> Cluster:
    """The instance as the rewrite sees it now. Any user may ask."""
    return Observer(lambda: broker, broker.rpc("config.get")).look(settings, patient=True)


def why_no_lanes(broker: Broker) -> str | None:
    """Why the rewrite may not name a lane now, or None when it may."""
    return read_cluster(broker, Settings()).why_no_lanes


def holds_layout(broker: Broker, layout: Layout, timeout: float = TIMEOUT) -> bool:
    """Whether Fluxion's graph has these lanes."""
    key = {"gp_resource_path": CLUSTER, "gp_key": LAYOUT_PROPERTY}
    try:
        answer = broker.rpc(f"{RESOURCE}.get_property", key, rank=0, timeout=timeout)
    except RpcError as error:
        if error.errno == errno.ENOENT:
            return False
        raise
    return bool(answer.get("values") == [layout.digest])


class Observer:
    """Looks at the instance again and again, and redoes only the work that a change calls for."""

    def __init__(self, connect: Callable[[], Broker], config: Mapping[str, Any]) -> None:
        self._connect, self._broker = connect, connect()
        self._config = config
        self._nested = self._broker.attribute("jobid") is not None
        self._status: dict[str, Any] = {}
        self._resources = ResourceSet({})
        self._excluded = self._down = frozenset[int]()
        #: What Fluxion last said of this R.
        self._verdict: _Verdict | None = None

    def look(self, settings: Settings, *, patient: bool) -> Cluster:
        """Only a `patient` caller waits for a Fluxion that is busy and has not yet been heard."""
        status = self._broker.rpc("resource.status", rank=0)
        if status["R"] != self._status.get("R"):
            self._resources = ResourceSet.from_json(status["R"], "the instance's R")
            self._verdict = None
        if status != self._status:
            down = status["offline"], *status["drain"]
            self._down = frozenset(rank for ranks in down for rank in idset.parse(ranks))
            self._excluded = frozenset(idset.parse(status["exclude"]))
            self._status = status
        self._verdict = self._ask_fluxion(patient)
        lanes_off = self._verdict.lanes_off if layout_of(self._resources).types else None
        if is_paused(self._broker):
            lanes_off = "flux topo reload is changing the graph; try again when it is done"
        return Cluster(
            self._resources,
            settings,
            self._config,
            lanes_off=lanes_off,
            excluded=self._excluded,
            down=self._down,
            held=held_ranks(self._broker),
            whole_nodes=self._verdict.whole_nodes,
            nested=self._nested,
        )

    def _ask_fluxion(self, patient: bool) -> _Verdict:
        # Fluxion answers nothing during a long match, and submissions must not wait for that.
        good = self._verdict if self._verdict and not self._verdict.lanes_off else None
        try:
            return self._fresh_verdict(TIMEOUT if patient and not good else _BRIEF, probe=not good)
        except RpcError as error:
            if error.errno == errno.EPERM:
                return self._verdict_from_config()
            if error.errno == errno.ENOSYS:
                return _Verdict("the scheduler is not Fluxion, or is not loaded", False)
            if error.errno == errno.ETIMEDOUT:
                self._broker = self._connect()  # Late answers would pile up on the old one.
                if good:
                    return good
            reason = f"Fluxion did not answer: {error.reason}"
            return self._verdict_from_config()._replace(lanes_off=reason)

    def _fresh_verdict(self, timeout: float, *, probe: bool) -> _Verdict:
        params = self._broker.rpc(f"{RESOURCE}.params", rank=0, timeout=timeout)["params"]
        layout = layout_of(self._resources)
        if not layout.types:
            reason = None
        elif not holds_layout(self._broker, layout, timeout):
            reason = "Fluxion does not hold the graph that R's labels call for"
        elif not filters_allow_lanes(params["prune-filters"]):
            reason = _HIDDEN.format(RESOURCE)
        elif probe and not self._validator_sees_lanes():
            reason = _HIDDEN.format(FEASIBILITY)
        else:
            reason = None
        return _Verdict(reason, _gives_whole_nodes(params["policy"]))

    def _validator_sees_lanes(self) -> bool:
        """The feasibility check has its own filters, and no way to ask for them."""
        plugins = self._config.get("ingest", {}).get("validator", {}).get("plugins", ())
        if "feasibility" not in ",".join(plugins):
            return True
        lane = {"type": DOMAIN, "count": 1, "with": [{"type": "core", "count": 1}]}
        jobspec = {
            "version": 1,
            "resources": [{"type": "slot", "count": 1, "label": "task", "with": [lane]}],
            "tasks": [{"command": ["true"], "slot": "task", "count": {"per_slot": 1}}],
            "attributes": {"system": {"duration": 1}},
        }
        try:
            self._broker.rpc("feasibility.check", {"jobspec": jobspec})
        except RpcError as error:
            return error.errno == errno.ENOSYS
        return True

    def _verdict_from_config(self) -> _Verdict:
        """Fluxion tells only the instance owner what it holds, so a guest trusts the config."""
        table = self._config.get(RESOURCE, {})
        usable = filters_allow_lanes(table.get("prune-filters", "ALL:core"))
        return _Verdict(
            None if usable else _HIDDEN.format(RESOURCE),
            _gives_whole_nodes(table.get("match-policy", "first")),
        )


def _gives_whole_nodes(match_policy: str) -> bool:
    return match_policy.endswith("nodex") or "node_exclusive=true" in match_policy
