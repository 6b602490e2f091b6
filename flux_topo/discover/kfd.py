"""Read AMD GPUs and their partitions from the kernel's KFD topology."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from flux_topo.discover import products, sysfs
from flux_topo.discover.topology import Device, Unit
from flux_topo.errors import TopoError
from flux_topo.model.node import PciAddress

_NODES = "sys/class/kfd/kfd/topology/nodes"


class KfdNode(NamedTuple):
    #: On a partitioned GPU the function counts the partitions.
    location: PciAddress
    memory_bytes: int | None
    uuid: str | None
    render_minor: int | None


class Kfd:
    def __init__(self, root: str) -> None:
        self._root = root
        numbers = sysfs.entries(root, _NODES)
        #: The amdgpu driver shows a topology.
        self.loaded = bool(numbers)
        #: Those of GPUs, ascending. That is ROCr's order.
        self.nodes: list[KfdNode] = []
        #: A device cgroup closes the nodes of the GPUs that it denies.
        self.some_hidden = False
        for number in numbers:
            folder = os.path.join(root, _NODES, number)
            facts = _properties(folder)
            if "simd_count" not in facts:
                self.some_hidden = True
            elif facts["simd_count"]:
                place, unique = facts.get("location_id", 0), facts.get("unique_id")
                self.nodes.append(
                    KfdNode(
                        PciAddress(facts.get("domain", 0), place >> 8, place >> 3 & 31, place & 7),
                        _properties(folder, "mem_banks/0").get("size_in_bytes") or None,
                        f"{unique:016x}" if unique else None,
                        facts.get("drm_render_minor"),
                    )
                )

    def lacks(self, pci: PciAddress) -> bool:
        """Whether KFD shows all of its GPUs, and none in this slot."""
        whole = self.loaded and not self.some_hidden
        return whole and all(node.location[:3] != pci[:3] for node in self.nodes)

    def units(self, device: Device, gpus: set[PciAddress]) -> tuple[Unit, ...]:
        """The units of `device`, which is one of `gpus`. Empty if the driver does not say."""
        nodes = {
            node.location.function - device.pci.function: node
            for node in self.nodes
            if device.pci
            == (node.location if node.location in gpus else node.location._replace(function=0))
        }
        folder = sysfs.device_folder(self._root, device.pci)
        mode = (sysfs.read(folder, "current_compute_partition") or "").lower()
        count = max(nodes, default=-1) + 1
        if mode not in ("dpx", "tpx", "qpx", "cpx"):
            if count <= 1:
                return _whole(folder, nodes.get(0), known=mode == "spx")
            mode = products.amd_mode(device.device_id, count)
        if self.some_hidden or not nodes:
            expected = products.amd_partitions(device.device_id, mode)
            if expected is None:
                raise TopoError(
                    f"cannot count the partitions of GPU {device.pci}, because KFD does not show"
                    " them all: run where every GPU can be opened"
                )
            count = max(count, expected)
        each = min(filter(None, (node.memory_bytes for node in nodes.values())), default=None)
        return tuple(
            Unit(i, mode, each, nodes[i].uuid if i in nodes else None) for i in range(count)
        )


def _whole(folder: str, node: KfdNode | None, known: bool) -> tuple[Unit, ...]:
    total = sysfs.read(folder, "mem_info_vram_total") or ""
    memory = int(total) if re.fullmatch(r"[0-9]{1,19}", total) else None
    uuid = products.real_uuid(sysfs.read(folder, "unique_id") or "")
    if node:
        return (Unit(None, "", memory or node.memory_bytes, node.uuid or uuid),)
    return (Unit(None, "", memory or None, uuid),) if known or memory or uuid else ()


def _properties(*folder: str) -> dict[str, int]:
    pairs = re.findall(r"^(\w+) ([0-9]{1,20})$", sysfs.read(*folder, "properties") or "", re.M)
    return {key: int(value) for key, value in pairs}
