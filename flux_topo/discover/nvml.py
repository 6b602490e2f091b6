"""Ask NVML, where it is installed, for the names and UUIDs of MIG instances."""

from __future__ import annotations

from typing import Any

from flux_topo.discover import isolate
from flux_topo.model.node import PciAddress

_DECLARATIONS = """
    int nvmlInit_v2(void);
    int nvmlDeviceGetHandleByPciBusId_v2(const char *, void **);
    int nvmlDeviceGetMaxMigDeviceCount(void *, unsigned *);
    int nvmlDeviceGetMigDeviceHandleByIndex(void *, unsigned, void **);
    int nvmlDeviceGetGpuInstanceId(void *, unsigned *);
    int nvmlDeviceGetComputeInstanceId(void *, unsigned *);
    int nvmlDeviceGetName(void *, char *, unsigned);
    int nvmlDeviceGetUUID(void *, char *, unsigned);
"""

_Instances = dict[tuple[int, int], tuple[str, str]]


def mig_devices(pci: PciAddress) -> _Instances:
    """The name and UUID for each pair of GPU and compute instance ids. Empty without NVML."""
    try:
        found: _Instances = isolate.call(lambda: _ask(pci))
    except isolate.Failed:
        return {}
    return found


def _ask(pci: PciAddress) -> _Instances:
    import cffi

    ffi: Any = cffi.FFI()
    nvml = ffi.dlopen("libnvidia-ml.so.1")
    ffi.cdef(_DECLARATIONS)
    gpu, mig = ffi.new("void **"), ffi.new("void **")
    count, gi, ci = (ffi.new("unsigned *") for _ in range(3))
    name, uuid = ffi.new("char[96]"), ffi.new("char[96]")
    # Each call returns 0 for success.
    if (
        nvml.nvmlInit_v2()
        or nvml.nvmlDeviceGetHandleByPciBusId_v2(str(pci).encode(), gpu)
        or nvml.nvmlDeviceGetMaxMigDeviceCount(gpu[0], count)
    ):
        return {}
    found = {}
    for index in range(count[0]):
        if not (
            nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu[0], index, mig)
            or nvml.nvmlDeviceGetGpuInstanceId(mig[0], gi)
            or nvml.nvmlDeviceGetComputeInstanceId(mig[0], ci)
            or nvml.nvmlDeviceGetName(mig[0], name, len(name))
            or nvml.nvmlDeviceGetUUID(mig[0], uuid, len(uuid))
        ):
            found[gi[0], ci[0]] = ffi.string(name).decode(), ffi.string(uuid).decode()
    return found
