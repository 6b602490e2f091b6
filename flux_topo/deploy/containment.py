"""Whether Flux's device containment would open the GPUs that our ids stand for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flux_topo.model.nodeclass import NodeClass
from flux_topo.model.resources import ResourceSet

MAPPER_FIX = "set sdexec.mapper to a mapper that counts GPUs by PCI address"


def containment_conflict(config: Mapping[str, Any], resources: ResourceSet) -> str | None:
    """Why jobs would find their GPUs closed under `config`. None if they would not."""
    contained = config.get("exec", {}).get("sdexec-constrain-resources")
    if not contained or config.get("sdexec", {}).get("mapper"):
        return None
    ranks = [
        rank
        for kind, ranks in resources.kinds.items()
        if kind.node_class and not counts_as_hwloc(kind.node_class)
        for rank in ranks
    ]
    hosts = resources.hostlist(ranks)
    return f"Flux's device containment would open other GPUs on {hosts}" if ranks else None


def counts_as_hwloc(node: NodeClass) -> bool:
    """Flux's mapper counts whole devices down hwloc's tree, which is in the order of the cores."""
    if any(gpu.shared or gpu.identity.partition is not None for gpu in node.gpus):
        return False
    places = [gpu.near[:1] for gpu in node.gpus if len(gpu.numa) == 1]
    return places == sorted(places)
