"""The frobnicator: rewrite each job against a fresh view of the instance."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from typing import Any

from flux_topo.errors import InputError, NeverFits, TopoError
from flux_topo.instance.broker import Broker
from flux_topo.instance.holds import MAX_AGE
from flux_topo.instance.view import Observer
from flux_topo.rewrite.cluster import Cluster
from flux_topo.rewrite.jobspec import apply_plan, forget_plan
from flux_topo.rewrite.planner import Plan, plan
from flux_topo.rewrite.request import Request
from flux_topo.settings import STRICT_POLICIES, Settings, load_settings, salvaged_settings


class Frobnicator:
    """Has the methods of flux.job.frobnicator.FrobnicatorPlugin."""

    def __init__(self, parser: object) -> None:
        self._config: Mapping[str, Any] = {}
        self._settings = Settings()
        self._complaint = ""
        self._observer: Observer | None = None
        self._cluster: Cluster | None = None
        self._expires = 0.0
        self._plans: dict[Request, Plan] = {}

    def configure(self, args: object, config: Mapping[str, Any]) -> None:
        self._config = config

    def frob(self, jobspec: Any, userid: int, urgency: int, flags: int) -> None:
        """An exception refuses the job, with its text."""
        forget_plan(jobspec.jobspec)
        request = Request.from_jobspec(jobspec.jobspec)
        try:
            chosen = self._plan(request)
        except NeverFits:
            raise
        except Exception as error:
            reason = str(error) if isinstance(error, TopoError) else repr(error)
            if self._promises_anything(request):
                raise TopoError(f"flux-topo cannot place this job: {reason}") from None
            self._complain(f"left a job as it was: {reason}")
            return
        apply_plan(jobspec.jobspec, request, chosen)

    def _plan(self, request: Request) -> Plan:
        started = time.monotonic()
        if self._cluster is None or started >= self._expires:
            # On a busy instance, Flux never restarts us.
            self._settings = self._read_settings()
            self._observer = self._observer or Observer(Broker, self._config)
            patient = request.shape is None or request.shape.gpus > 0 or request.together
            cluster = self._observer.look(self._settings, patient=patient)
            if cluster != self._cluster or len(self._plans) > 10_000:
                self._cluster, self._plans = cluster, {}
            # Looking may take a fiftieth of our time, so a small instance is all but always fresh.
            self._expires = started + min(50 * (time.monotonic() - started), MAX_AGE)
            if cluster.lanes_off:
                self._expires = started
        if request not in self._plans:
            self._plans[request] = plan(request, self._cluster)
        return self._plans[request]

    def _read_settings(self) -> Settings:
        """A typo in the site's file stops no job, and opens no reserved pool."""
        try:
            return load_settings()
        except InputError as error:
            self._complain(f"using the default settings: {error}")
            return salvaged_settings()

    def _promises_anything(self, request: Request) -> bool:
        """Whether leaving the job alone could break a guarantee, to its user or to the site."""
        return (
            request.policy in STRICT_POLICIES
            or request.insists
            or any(pool.reserved for pool in self._settings.pools.values())
            or (request.may_get_gpus and bool(self._settings.shares))
        )

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            print(f"flux-topo: {text}", file=sys.stderr, flush=True)
        self._complaint = text
