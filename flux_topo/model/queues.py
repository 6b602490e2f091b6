"""Virtual queues (RFC 33), which flux-core has after 0.88: a queue with a `parent`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def parent_of(config: Mapping[str, Any], queue: str | None) -> str | None:
    """Return the queue whose nodes and order a virtual queue shares. None for any other queue."""
    parent: str | None = config.get("queues", {}).get(queue, {}).get("parent")
    return parent


def with_inherited_queues(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return Flux's `config` with each virtual queue's `requires` and policy written out."""
    queues = config.get("queues", {})
    virtual = {
        name: merged_tables(queues.get(queue["parent"], {}), queue)
        for name, queue in queues.items()
        if "parent" in queue
    }
    return {**config, "queues": queues | virtual} if virtual else config


def merged_tables(base: Mapping[str, Any], update: Mapping[str, Any]) -> dict[str, Any]:
    """Merge as Flux does: tables are merged, and other values are replaced."""
    merged = dict(base)
    for key, value in update.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged_tables(merged[key], value) if both else value
    return merged
