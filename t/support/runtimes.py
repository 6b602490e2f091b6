"""Which GPUs a process reaches: each runtime's own filter rules, followed over a device tree.

This shares nothing with the product. A GPU is named by its PCI address, with "#N" after it for a
partition, tile or MIG instance. The rules come from:

- CUDA: the programming guide's table of environment variables.
- ROCr: libhsakmt's topology.c and amd_filter_device.cpp. HIP: CLR's rocdevice.cpp.
- Level Zero: the specification's "Affinity Mask", and compute-runtime's parseAffinityMask and
  comparePciIdBusNumber.
"""

import re
from collections import Counter
from pathlib import Path

INTEGRATED = "0000:00:02.0"


def reached(env, root):
    """Every GPU that a process with `env` can use on the node under `root`, by any runtime."""
    return cuda(env, root) + hip(env, root) + level_zero(env, root)


def environment(text):
    """The output of `env`, as a dict."""
    return dict(line.split("=", 1) for line in text.splitlines() if "=" in line)


def cuda(env, root):
    root = Path(root)
    gpus = []
    for path in sorted(root.glob("proc/driver/nvidia/gpus/*/information")):
        facts = dict(re.findall(r"^([^:\n]+):\s*(.*)$", path.read_text(), re.MULTILINE))
        minor, address = facts["Device Minor"], path.parent.name
        opens = (root / f"dev/nvidia{minor}").exists() and facts.get("GPU Excluded") != "Yes"
        if opens and _is_on_bus(root, address):
            mig = root.glob(f"proc/driver/nvidia/capabilities/gpu{minor}/mig/gi*/ci*")
            instances = sorted((int(ci.parent.name[2:]), int(ci.name[2:])) for ci in mig)
            gpus.append((address, facts["GPU UUID"], instances))
    if env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        gpus.reverse()  # "Fastest first" promises no order, so take the least convenient.
    mask = env.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(gpus)))))
    seen = []
    for token in mask.split(","):
        name = _cuda_device(token, gpus)
        if name is None:
            break
        if name in seen:
            return []
        seen.append(name)
    return seen


def _cuda_device(token, gpus):
    for index, (address, uuid, instances) in enumerate(gpus):
        if token in (str(index), uuid) and "?" not in token:
            return f"{address}#0" if instances else address
        for number, (gi, ci) in enumerate(instances):
            if token == f"MIG-{uuid}/{gi}/{ci}":
                return f"{address}#{number}"
    return None


def rocr(env, root):
    return [name for name, _ in _agents(env, root)]


def _agents(env, root):
    """The name and the UUID of each GPU that ROCr offers."""
    root = Path(root)
    nodes = []
    for folder in sorted(
        root.glob("sys/class/kfd/kfd/topology/nodes/*"), key=lambda p: int(p.name)
    ):
        try:
            lines = (folder / "properties").read_text().splitlines()
        except OSError:  # What a device cgroup does to the nodes that it hides.
            continue
        node = {key: int(value) for key, value in map(str.split, lines)}
        if node["simd_count"]:
            nodes.append(node)
    units = Counter((node["domain"], node["location_id"] >> 3) for node in nodes)
    gpus = []
    for node in nodes:
        where = node["location_id"]
        name = f"{node['domain']:04x}:{where >> 8:02x}:{where >> 3 & 31:02x}.0"
        mode = root / f"sys/bus/pci/devices/{name}/current_compute_partition"
        if units[node["domain"], where >> 3] > 1 or (
            mode.exists() and "SPX" not in mode.read_text()
        ):
            name += f"#{where & 7}"
        if (root / f"dev/dri/renderD{node['drm_render_minor']}").exists():
            gpus.append((name, f"GPU-{node.get('unique_id', 0):016x}"))
    return _filtered(gpus, env["ROCR_VISIBLE_DEVICES"]) if "ROCR_VISIBLE_DEVICES" in env else gpus


def hip(env, root):
    mask = env.get("HIP_VISIBLE_DEVICES") or env.get("CUDA_VISIBLE_DEVICES")
    agents = _agents(env, root)
    return [name for name, _ in (_filtered(agents, mask) if mask else agents)]


def _filtered(gpus, mask):
    """The first entry that does not name exactly one GPU, or that repeats, ends the list."""
    seen = []
    for token in mask.split(","):
        named = [gpu for i, gpu in enumerate(gpus) if token in (str(i), gpu[1])]
        if len(named) != 1 or named[0] in seen:
            break
        seen += named
    return seen


def level_zero(env, root):
    root = Path(root)
    cards = []
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        renders = [root / "dev/dri" / node.name for node in device.glob("drm/renderD*")]
        if (device / "vendor").read_text().strip() == "0x8086" and any(r.exists() for r in renders):
            tiles = len([*device.glob("drm/card*/gt/gt*")]) or len([*device.glob("tile*")])
            cards.append(
                [f"{device.name}#{i}" for i in range(tiles)] if tiles > 1 else [device.name]
            )
    everything = [tile for card in cards for tile in card]
    mask = env.get("ZE_AFFINITY_MASK")
    if not mask:
        return everything
    if "ZE_ENABLE_PCI_ID_DEVICE_ORDER" not in env:
        cards.reverse()  # The specification promises no order, so take the least convenient.
    elif env["ZE_ENABLE_PCI_ID_DEVICE_ORDER"] == "0":
        cards.sort(key=lambda card: card == [INTEGRATED])
    # The specification's default. Intel's driver has another, so a mask must not rely on either.
    if env.get("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE") == "COMPOSITE":
        names = {str(i): card for i, card in enumerate(cards)}
        names.update({f"{i}.{j}": [t] for i, card in enumerate(cards) for j, t in enumerate(card)})
    else:
        names = {str(i): [tile] for i, tile in enumerate(t for card in cards for t in card)}
    chosen = {tile for token in mask.split(",") for tile in names.get(token, ())}
    return [tile for tile in everything if tile in chosen]


def _is_on_bus(root, address):
    config = root / f"sys/bus/pci/devices/{address}/config"
    return config.exists() and set(config.read_bytes()) != {0xFF}
