"""Give a running instance another R, in an order that fails no job."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from flux_topo.deploy.containment import MAPPER_FIX, containment_conflict
from flux_topo.deploy.flux_dirs import installed_rewrite
from flux_topo.deploy.reload_risks import Risk, Risks
from flux_topo.deploy.reload_store import Store
from flux_topo.deploy.reload_target import Current
from flux_topo.errors import TopoError
from flux_topo.flux import scheduler
from flux_topo.flux.broker import Broker
from flux_topo.flux.config import frobnicators, topo_config, without_rewrite
from flux_topo.flux.fluxion import QMANAGER
from flux_topo.flux.shared_state import LONGEST_PAUSE, pause_rewrite
from flux_topo.instance.cluster_view import read_cluster, settings_in_force
from flux_topo.instance.replan import flatten_running_jobs, replan_waiting_jobs
from flux_topo.model.resources import ResourceSet
from flux_topo.settings import Settings
from flux_topo.survey.ask import lacking

_POLL = 0.5


class Endangered(TopoError):
    def __init__(self, risks: list[Risk]) -> None:
        count = f"{len(risks)} jobs" if len(risks) > 1 else "a job"
        super().__init__(
            f"nothing was changed, since this would endanger {count}: add --wait, or --force"
        )
        self.risks = risks


class Outcome(NamedTuple):
    #: The jobs that were endangered, under `force`.
    risks: list[Risk]
    #: The configured files that now hold the new R.
    files: list[str]


def reload(
    current: Current,
    resources: ResourceSet,
    *,
    force: bool = False,
    wait: Callable[[list[Risk]], object] | None = None,
    dry_run: bool = False,
) -> Outcome:
    """Load `resources`, unless that endangers a job.

    With `wait`, which hears of the jobs that remain, turn the rewrite off until there are none.
    """
    broker = current.broker
    if broker.rank():
        raise TopoError("this runs on rank 0: flux exec -r 0 flux topo reload")
    config = _next_config(current, resources)
    if not resources.labels and resources == current.resources:
        # At most the rewrite is ours. R may be one that we cannot replace, and stock Fluxion can
        # leak when it reloads.
        if not dry_run and config != current.config:
            broker.load_config(config)
        return Outcome([], [])
    store = Store(current, resources)
    settings = settings_in_force(broker)
    risks = Risks(broker, current.resources, resources, settings)
    if not force:
        if lost := store.lost_types():
            raise TopoError(f"the graph has {', '.join(lost)}, which ours would lose; or --force")
        if broken := risks.broken_queues(current.config):
            raise TopoError(f"{broken[0]}: change the queue first, or add --force")
        if conflict := containment_conflict(config, resources):
            raise TopoError(f"{conflict}, and so fail GPU jobs: {MAPPER_FIX}, or add --force")
    if dry_run:
        return Outcome(risks.now(), [*store.files.values()])
    if not (force or wait) and (found := risks.now()):
        raise Endangered(found)
    with _alone(broker), contextlib.ExitStack() as pauses:
        renew = 0.0
        while True:
            if time.monotonic() >= renew:
                pauses.enter_context(pause_rewrite(broker))
                renew = time.monotonic() + LONGEST_PAUSE / 2
            found = risks.now()
            if force or not found:
                _require_unchanged(current)
                check = list if force else risks.now
                found = _swap(current, store, config, settings, check) or found
                if force or not found:
                    return Outcome(found, [*store.files.values()])
            if not wait:
                raise Endangered(found)
            wait(found)
            time.sleep(_POLL)


def _next_config(current: Current, resources: ResourceSet) -> dict[str, Any]:
    if not resources.labels:
        return without_rewrite(current.config)
    config = topo_config(current.config, resources, installed_rewrite(current.config))
    path = frobnicators(config)[-1]
    # Followers take their config from rank 0, and one that cannot load a frobnicator takes no job.
    if ranks := lacking(current.broker, path):
        raise TopoError(f"rank {ranks} cannot read {path}: install flux-topo there first")
    return config


def _require_unchanged(current: Current) -> None:
    """We load copies of both, which would undo a new config or time limit, or another reload."""
    broker = current.broker
    if broker.resources() != current.resources or broker.config() != current.config:
        raise TopoError("R or the config has changed since this reload began: run it again")


def _swap(
    current: Current,
    store: Store,
    config: dict[str, Any],
    settings: Settings,
    check: Callable[[], list[Risk]],
) -> list[Risk]:
    """Whatever happens, a scheduler is loaded afterwards. Returns the risks that stopped us."""
    broker = current.broker
    modules = scheduler.scheduler_modules(broker, config)
    with _uninterrupted(), contextlib.ExitStack() as after:
        if QMANAGER in (module.name for module in modules):
            after.callback(scheduler.release_leaks, broker)
        after.callback(scheduler.load, broker, modules)
        scheduler.unload(broker, modules)
        if late := check():  # A job may have started since we last looked. Now none can.
            return late

        def undo() -> None:
            scheduler.unload(broker, modules)
            broker.load_config(current.config)

        # Jobs change only once Fluxion has accepted the graph, and before it hears of any job.
        with store.replaced(undo):
            broker.load_config(config)
            scheduler.load(broker, [m for m in modules if m.name != QMANAGER])
            if store.changes_graph:
                flatten_running_jobs(broker)
        replan_waiting_jobs(broker, read_cluster(broker, settings, ignore_pause=True))
    return []


@contextlib.contextmanager
def _alone(broker: Broker) -> Iterator[None]:
    descriptor = os.open(broker.rundir(), os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TopoError("another reload of this instance is under way") from None
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold signals back. Ending halfway would leave the instance without a scheduler."""
    signals = signal.SIGINT, signal.SIGTERM, signal.SIGHUP
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
