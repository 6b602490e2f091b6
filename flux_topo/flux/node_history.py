"""Drains, returns and reloads, from eventlogs in the KVS, which outlast a restart."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from flux_topo.errors import FluxError
from flux_topo.flux.broker import run_flux

_RELOADS = "topo.history.v1"
#: Flux's own log, so the drains of admins and of other tools are in it too.
_DRAINS = "resource.eventlog"
_NAMES = {"drain": "drain", "undrain": "return", "reload": "reload"}


class Event(NamedTuple):
    #: In seconds since 1970.
    time: float
    #: "drain", "return" or "reload".
    event: str
    #: A hostlist.
    hosts: str
    reason: str


def read_events() -> list[Event]:
    """Return the events, oldest first. Only the instance owner may ask."""
    return sorted(
        Event(e["timestamp"], name, e["context"]["nodelist"], e["context"].get("reason", ""))
        for e in (*eventlog(_DRAINS), *eventlog(_RELOADS))
        if (name := _NAMES.get(e["name"]))
    )


def add_reload(hosts: str, reason: str) -> None:
    append(_RELOADS, "reload", nodelist=hosts, reason=reason)


def eventlog(key: str) -> list[Any]:
    """Return the entries of an eventlog in the KVS. One that does not exist has none."""
    try:
        text = run_flux("kvs", "get", "--raw", key)
    except FluxError as error:
        if "No such file" in str(error):
            return []
        raise
    return [json.loads(line) for line in text.split("\n") if line]


def append(key: str, name: str, **context: object) -> None:
    run_flux("kvs", "eventlog", "append", key, name, json.dumps(context))
