"""The GPUs that the kernel shows now. etc/shell/topo/devices.lua reads the same."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from flux_topo.discover import nvidia, products, sysfs
from flux_topo.discover.here import default_root
from flux_topo.discover.kfd import Kfd
from flux_topo.discover.topology import Device, Unit
from flux_topo.errors import TopoError
from flux_topo.files import StrPath
from flux_topo.model.node import GpuIdentity, PciAddress

_NVIDIA_GPUS = "proc/driver/nvidia/gpus"


class FoundGpu(NamedTuple):
    identity: GpuIdentity
    vendor_id: int
    device_id: int
    mode: str
    #: None when the firmware does not say, or names a node without CPUs.
    numa: int | None
    #: Its vendor's driver is loaded, and does not have it.
    orphan: bool
    uuid: str | None


def read_devices(root: StrPath | None) -> tuple[list[FoundGpu] | None, str | None]:
    """The GPUs in the order of their identities, and what stands in the way of a full check."""
    top = default_root() if root is None else os.fspath(root)
    if not sysfs.entries(top, sysfs.PCI_DEVICES):
        return None, f"no PCI devices can be read under {os.path.join(top, sysfs.PCI_DEVICES)}"
    try:
        devices = [d for d in sysfs.devices(top, {}) if products.is_gpu(d) and _answers(top, d)]
        devices.sort(key=lambda device: device.pci)
        kfd, addresses = Kfd(top), {device.pci for device in devices}
        units = [_units(top, device, kfd, addresses) for device in devices]
    except TopoError as error:
        return None, str(error)
    found = []
    for device, its_units in zip(devices, units):
        numa, orphan = _numa_node(top, device), _is_orphan(top, device, kfd)
        for unit in its_units or (Unit(),):
            identity = GpuIdentity(device.pci, unit.partition)
            product = device.vendor_id, device.device_id
            found.append(FoundGpu(identity, *product, unit.mode, numa, orphan, unit.uuid))
    if any(gpu.vendor_id == products.AMD for gpu in found) and not kfd.loaded:
        return found, "the amdgpu driver shows no KFD topology"
    return found, None


def _answers(root: str, device: Device) -> bool:
    """A device that has fallen off the bus stays in sysfs, and reads as all ones."""
    try:
        with open(os.path.join(sysfs.device_folder(root, device.pci), "config"), "rb", 0) as config:
            # The first four bytes are all ones on a healthy virtual function too.
            return config.read(12) != b"\xff" * 12
    except OSError:
        return True


def _units(root: str, device: Device, kfd: Kfd, gpus: set[PciAddress]) -> tuple[Unit, ...]:
    if device.vendor_id == products.AMD:
        return kfd.units(device, gpus)
    if device.vendor_id == products.INTEL:
        return sysfs.intel_tiles(root, device.pci)
    return nvidia.describe(root, device).units


def _numa_node(root: str, device: Device) -> int | None:
    node = sysfs.read(sysfs.device_folder(root, device.pci), "numa_node") or ""
    if not re.fullmatch(r"[0-9]{1,9}", node):
        return None
    return (
        None if sysfs.read(root, f"sys/devices/system/node/node{node}/cpulist") == "" else int(node)
    )


def _is_orphan(root: str, device: Device, kfd: Kfd) -> bool:
    if device.vendor_id == products.AMD:
        return kfd.lacks(device.pci)
    if device.vendor_id == products.NVIDIA:
        text = sysfs.read(root, _NVIDIA_GPUS, str(device.pci), "information")
        if text is None:
            return bool(sysfs.entries(root, _NVIDIA_GPUS))
        return re.search(r"(GPU Excluded|Blacklisted):\s*Yes", text) is not None
    return False
