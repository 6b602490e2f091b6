"""Which GPUs a process on this node reaches when no plugin of ours sets its masks.

Flux's stock shell hands the ids in R to the runtime as indices. An instance that takes over from
such a shell, or from another launcher, must keep to the same devices.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from flux_topo.discover import sysfs
from flux_topo.discover.kfd import Kfd
from flux_topo.model.node import Gpu, NodeRecord

MASKS = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "ZE_FLAT_DEVICE_HIERARCHY",
)


def stock_order(record: NodeRecord, root: str, env: Mapping[str, str]) -> list[Gpu]:
    """The GPU that each id in R leads to under the stock shell, from 0."""
    runtimes = [_rocr(record, root, env), _whole_devices(_cuda(record, root)), _intel(record)]
    gpus = [gpu for listed in runtimes for gpu in listed]
    # With two vendors an index means two devices, and only our own order gives each an id.
    return gpus if gpus in runtimes else sorted(gpus, key=lambda gpu: gpu.id)


def reachable(record: NodeRecord, root: str, env: Mapping[str, str]) -> list[Gpu]:
    """The GPUs that can be opened and that the masks in `env` leave, by logical id."""
    cuda_mask = env.get("CUDA_VISIBLE_DEVICES")
    gpus = [
        *_masked(_rocr(record, root, env), env.get("HIP_VISIBLE_DEVICES") or cuda_mask),
        *_masked(_cuda(record, root), cuda_mask),
        *_level_zero(_intel(record), env),
    ]
    return sorted(gpus, key=lambda gpu: gpu.id)


def _rocr(record: NodeRecord, root: str, env: Mapping[str, str]) -> list[Gpu]:
    """By ascending KFD node, which is not the order of addresses."""
    amd = [gpu for gpu in record.gpus if gpu.vendor == "amd"]
    # KFD counts the partitions of a device in the function of its address.
    by_location = {
        pci._replace(function=pci.function + (partition or 0)): gpu
        for gpu in amd
        for pci, partition in [gpu.identity]
    }
    kfd = Kfd(root)
    gpus = [] if kfd.loaded else amd
    for node in kfd.nodes:
        if node.location in by_location and _can_open(root, f"dri/renderD{node.render_minor}"):
            gpus.append(by_location[node.location])
    return _masked(gpus, env.get("ROCR_VISIBLE_DEVICES"))


def _cuda(record: NodeRecord, root: str) -> list[Gpu]:
    """By address, which is the order that Flux asks CUDA for."""

    def can_open(gpu: Gpu) -> bool:
        text = sysfs.read(root, "proc/driver/nvidia/gpus", str(gpu.identity.pci), "information")
        minor = re.search(r"^Device Minor:\s*([0-9]+)", text or "", re.M)
        return not minor or _can_open(root, f"nvidia{minor[1]}")

    return [gpu for gpu in record.gpus if gpu.vendor == "nvidia" and can_open(gpu)]


def _intel(record: NodeRecord) -> list[Gpu]:
    return [gpu for gpu in record.gpus if gpu.vendor == "intel"]


def _level_zero(tiles: list[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    mask = env.get("ZE_AFFINITY_MASK")
    if not mask:
        return tiles
    entries = {entry.strip() for entry in mask.split(",")}
    if "." not in mask and env.get("ZE_FLAT_DEVICE_HIERARCHY") != "COMPOSITE":
        return [tile for i, tile in enumerate(tiles) if str(i) in entries]
    cards = {pci: i for i, pci in enumerate(dict.fromkeys(tile.identity.pci for tile in tiles))}
    return [
        tile
        for tile in tiles
        for pci, partition in [tile.identity]
        if entries & {f"{cards[pci]}", f"{cards[pci]}.{partition or 0}"}
    ]


def _whole_devices(gpus: list[Gpu]) -> list[Gpu]:
    """An index names a whole device, and of one that MIG divides CUDA uses the first instance."""
    return [gpu for gpu in gpus if not (gpu.mode.startswith("mig") and gpu.identity.partition)]


def _masked(gpus: list[Gpu], mask: str | None) -> list[Gpu]:
    """A runtime stops at the first entry that names no device."""
    if mask is None:
        return gpus
    indexed = {str(i): gpu for i, gpu in enumerate(_whole_devices(gpus))}
    chosen: list[Gpu] = []
    for entry in map(str.strip, mask.split(",")):
        named = (g for g in gpus if g.uuid and entry in (g.uuid, f"GPU-{g.uuid}"))
        gpu = indexed.get(entry) or next(named, None)
        if gpu is None or gpu in chosen:
            break
        chosen.append(gpu)
    return chosen


def _can_open(root: str, device: str) -> bool:
    # access(2) consults the device cgroup, and unlike open(2) it does not wake the GPU.
    return os.access(os.path.join(root, "dev", device), os.R_OK | os.W_OK)
