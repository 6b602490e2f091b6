"""What PCI ids mean: which functions are GPUs and NICs, and what each product is called."""

from __future__ import annotations

import re
from typing import NamedTuple

from flux_topo.discover.topology import Device, Unit
from flux_topo.model.node import VENDORS, PciAddress

AMD, NVIDIA, INTEL = 0x1002, 0x10DE, 0x8086
GIB = 1 << 30
#: Network, display, serial bus and accelerator: every GPU and NIC is in one of these.
BASE_CLASSES = (0x02, 0x03, 0x0C, 0x12)


class Product(NamedTuple):
    model: str
    #: The size that the PCI function is sold with. None where one id comes in several sizes.
    memory_gb: int | None = None
    #: The number of partitions in CPX mode.
    dies: int | None = None


# Ids and names follow the PCI ID database. Where its name has no size, NVIDIA's is that of the
# card's largest MIG or vGPU profile in the GPU Operator, and the others are the sizes as sold. The
# dies are from rocprofiler-compute. Sites store pool names, which any change to a row would alter,
# and so would a new row for a card that is already in use.
_PRODUCTS = {
    (NVIDIA, 0x15F7): Product("P100", 12),
    (NVIDIA, 0x15F8): Product("P100", 16),
    (NVIDIA, 0x15F9): Product("P100", 16),
    (NVIDIA, 0x1DB1): Product("V100", 16),
    (NVIDIA, 0x1DB2): Product("V100", 16),
    (NVIDIA, 0x1DB3): Product("V100", 16),
    (NVIDIA, 0x1DB4): Product("V100", 16),
    (NVIDIA, 0x1DB5): Product("V100", 32),
    (NVIDIA, 0x1DB6): Product("V100", 32),
    (NVIDIA, 0x1DB7): Product("V100", 32),
    (NVIDIA, 0x1DB8): Product("V100", 32),
    (NVIDIA, 0x1DF6): Product("V100S", 32),
    (NVIDIA, 0x1EB8): Product("T4", 16),
    (NVIDIA, 0x20B0): Product("A100", 40),
    (NVIDIA, 0x20B1): Product("A100", 40),
    (NVIDIA, 0x20B2): Product("A100", 80),
    (NVIDIA, 0x20B3): Product("A100", 64),
    (NVIDIA, 0x20B5): Product("A100", 80),
    (NVIDIA, 0x20B7): Product("A30", 24),
    (NVIDIA, 0x20BD): Product("A800", 40),
    (NVIDIA, 0x20F1): Product("A100", 40),
    (NVIDIA, 0x20F3): Product("A800", 80),
    (NVIDIA, 0x20F5): Product("A800", 80),
    (NVIDIA, 0x20F6): Product("A800", 40),
    (NVIDIA, 0x2230): Product("RTX A6000", 48),
    (NVIDIA, 0x2231): Product("RTX A5000", 24),
    (NVIDIA, 0x2235): Product("A40", 48),
    (NVIDIA, 0x2236): Product("A10", 24),
    (NVIDIA, 0x2321): Product("H100 NVL", 94),
    (NVIDIA, 0x2322): Product("H800", 80),
    (NVIDIA, 0x2324): Product("H800", 80),
    (NVIDIA, 0x2329): Product("H20", 96),
    (NVIDIA, 0x232C): Product("H20", 141),
    (NVIDIA, 0x2330): Product("H100", 80),
    (NVIDIA, 0x2331): Product("H100", 80),
    (NVIDIA, 0x2335): Product("H200", 141),
    (NVIDIA, 0x2337): Product("H100", 64),
    (NVIDIA, 0x2338): Product("H100", 96),
    (NVIDIA, 0x2339): Product("H100", 94),
    (NVIDIA, 0x233A): Product("H800 NVL", 94),
    (NVIDIA, 0x233B): Product("H200 NVL", 141),
    (NVIDIA, 0x233D): Product("H100", 96),
    (NVIDIA, 0x2342): Product("GH200", 96),
    (NVIDIA, 0x2348): Product("GH200", 144),
    (NVIDIA, 0x26B5): Product("L40", 48),
    (NVIDIA, 0x26B9): Product("L40S", 48),
    (NVIDIA, 0x26BA): Product("L20", 48),
    (NVIDIA, 0x27B8): Product("L4", 24),
    (NVIDIA, 0x2901): Product("B200", 180),
    (NVIDIA, 0x2941): Product("GB200", 186),
    (AMD, 0x66A1): Product("MI50"),
    (AMD, 0x6863): Product("Vega FE", 16),
    (AMD, 0x738C): Product("MI100", 32),
    (AMD, 0x738E): Product("MI100", 32),
    (AMD, 0x7408): Product("MI250X", 64),
    (AMD, 0x740C): Product("MI250", 64),
    (AMD, 0x740F): Product("MI210", 64),
    (AMD, 0x74A0): Product("MI300A", 128, dies=6),
    (AMD, 0x74A1): Product("MI300X", 192, dies=8),
    (AMD, 0x74A2): Product("MI308X", 192, dies=4),
    (AMD, 0x74A5): Product("MI325X", 256, dies=8),
    (AMD, 0x74B5): Product("MI300X VF", dies=8),
    (AMD, 0x75A0): Product("MI350X", 288, dies=8),
    (AMD, 0x75A3): Product("MI355X", 288, dies=8),
    (INTEL, 0x0BD5): Product("Max 1550", 128),
    (INTEL, 0x0BD6): Product("Max 1550", 128),
    (INTEL, 0x0BD9): Product("Max 1100", 48),
    (INTEL, 0x0BDA): Product("Max 1100", 48),
    (INTEL, 0x0BDB): Product("Max 1100", 48),
    (INTEL, 0x56C0): Product("Flex 170", 16),
}
_AMD_PARTITIONS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4}
_INTEL_INTEGRATED = PciAddress(0, 0, 2, 0)
_ES1000 = (AMD, 0x515E)  # The display of older service processors.
_BRANDS = re.compile(
    r"\((?:R|TM)\)|\bMIG .*|\b(?:NVIDIA|AMD|ATI|Intel|Tesla|GeForce|Radeon|Instinct|Data Center GPU"
    r"|Graphics|Generation|SXM\d*|PCIe|OAM|HBM\w*|\d+ ?GB)\b",
    re.IGNORECASE,
)

_INFINIBAND, _FABRIC, _SERIAL_INFINIBAND = 0x0207, 0x0208, 0x0C06
_SLINGSHOT = ((0x17DB, 0x0501), (0x1590, 0x0371), (0x1590, 0x0372))
_AMAZON = 0x1D0F


def is_gpu(device: Device) -> bool:
    """The rule is in docs/discovery.md, and the job shell applies it too."""
    if device.vendor_id not in VENDORS or (device.vendor_id, device.device_id) == _ES1000:
        return False
    if device.vendor_id == INTEL and device.pci == _INTEL_INTEGRATED:
        return False
    return device.pci_class >> 8 == 0x03 or (device.vendor_id, device.pci_class) == (AMD, 0x1200)


def is_nic(device: Device) -> bool:
    return device.pci_class >> 8 == 0x02 or device.pci_class == _SERIAL_INFINIBAND


def is_fabric(device: Device) -> bool:
    """Whether a NIC is a port of a fast network."""
    return (
        bool(device.rdma_names)
        or device.pci_class in (_INFINIBAND, _FABRIC, _SERIAL_INFINIBAND)
        or (device.vendor_id, device.device_id) in _SLINGSHOT
        or (device.vendor_id == _AMAZON and device.device_id >> 4 == 0xEFA)
        or any(re.fullmatch(r"(hsi|hsn|cxi)[0-9]+", name) for name in device.interfaces)
    )


def model(device: Device) -> str:
    """A short name without the vendor, the same whichever source listed the device."""
    if known := _PRODUCTS.get((device.vendor_id, device.device_id)):
        return known.model
    for name in device.models:
        # The PCI database writes "chip [product]", and ROCm may give only the instruction set.
        product = re.search(r"\[(.+)\]", name)
        words = re.findall(r"[A-Za-z0-9.]+", _BRANDS.sub(" ", product[1] if product else name))
        if words and not re.match(r"gfx|0x|Device$|Unknown$", words[0]):
            return " ".join(word[:16] for word in words[:4])
    return f"{device.device_id:04x}"


def memory_bytes(device: Device, unit: Unit) -> int | None:
    """The size as sold where it is known, so that a pool's name does not depend on the source."""
    known = _PRODUCTS.get((device.vendor_id, device.device_id))
    if not known or not known.memory_gb or unit.mode.startswith("mig"):
        return unit.memory_bytes
    parts = amd_partitions(device.device_id, unit.mode) or len(device.units) or 1
    sold = known.memory_gb * GIB // parts
    # A virtual GPU has the id of its card, and a fraction of the memory.
    if device.vendor_id == NVIDIA and unit.memory_bytes and unit.memory_bytes < 0.8 * sold:
        return unit.memory_bytes
    return sold


def amd_partitions(device_id: int, mode: str) -> int | None:
    """How many partitions an AMD device has in `mode`, if that is known."""
    known = _PRODUCTS.get((AMD, device_id))
    return known.dies if known and mode == "cpx" else _AMD_PARTITIONS.get(mode)


def amd_mode(device_id: int, partitions: int) -> str:
    """The mode in which an AMD device has that many partitions."""
    modes = ("cpx", "dpx", "tpx", "qpx")
    return next((mode for mode in modes if amd_partitions(device_id, mode) == partitions), "cpx")


def mig_unit(partition: int, name: str, uuid: str | None = None) -> Unit | None:
    """The MIG instance with a name such as "NVIDIA A100-SXM4-40GB MIG 1g.5gb"."""
    match = re.search(r"\bMIG ((?:[0-9]+c\.)?[0-9]+g\.([0-9]{1,4})gb[a-z.+-]*)", name)
    return Unit(partition, f"mig-{match[1]}", int(match[2]) * GIB, uuid) if match else None


def real_uuid(text: str) -> str | None:
    """None for the zeros or question marks that stand where a driver has no UUID."""
    digits = text.removeprefix("GPU-").removeprefix("MIG-")
    return text if re.fullmatch(r"[0-9a-fA-F-]{1,64}", digits) and digits.strip("0-") else None
