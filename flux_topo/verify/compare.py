"""Word each difference between the two views. etc/shell/topo/check/compare.lua words them alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from flux_topo.model import idset
from flux_topo.model.node import NodeRecord
from flux_topo.model.nodeclass import ClassGpu, NodeClass
from flux_topo.verify.devices import FoundGpu


def mismatches(
    node_class: NodeClass, found: Sequence[FoundGpu], ids: Iterable[int]
) -> Iterator[str]:
    """A GPU's logical id is its place in address order, so compare place by place."""
    parts = Counter(gpu.identity.pci for gpu in node_class.gpus)
    for ours, theirs in zip_longest(node_class.gpus, found):
        if ours is None:
            yield f"an extra GPU: expected nothing, found {theirs.identity}"
        elif difference := _difference(ours, theirs, parts[ours.identity.pci]):
            name = f"GPU {ours.ids[0]}" if ours.ids else "a GPU outside this instance"
            yield f"{name}: expected {ours.identity}{difference}"
    for gpu_id in ids:
        if gpu_id not in node_class.gpu_by_id:
            yield f"GPU {gpu_id}: expected a device for this id of R, found none in the topology"


def swapped_cards(record: NodeRecord | None, found: Sequence[FoundGpu]) -> Iterator[str]:
    uuids = {gpu.identity: gpu.unit.uuid for gpu in found}
    for gpu in record.gpus if record else ():
        now = uuids.get(gpu.identity)
        # Some tools leave out the leading zeros that the kernel's number has.
        if gpu.uuid and now and gpu.uuid.lower().lstrip("0") != now.lower().lstrip("0"):
            yield f"GPU {gpu.id}: expected {gpu.identity} with UUID {gpu.uuid}, found UUID {now}"


def _difference(ours: ClassGpu, theirs: FoundGpu | None, parts: int) -> str | None:
    """Return the rest of a line that starts "expected IDENTITY". Our card has that many `parts`."""
    if theirs is None:
        return ", found nothing"
    card, mode = theirs.card, theirs.unit.mode
    if card.pci != ours.identity.pci:
        return f", found {theirs.identity}"
    products = [f"{gpu.vendor_id:04x}:{gpu.device_id:04x}" for gpu in (ours, card)]
    if products[0] != products[1]:
        return f" of model {products[0]}, found model {products[1]}"
    modes = ours.mode, mode
    if not all("-" in name for name in modes):  # The kernel's files name no profile.
        modes = ours.mode.split("-")[0], mode.split("-")[0]
    if modes[0] != modes[1] or parts != len(card.units):
        was, now = _division(ours.mode, parts), _division(mode, len(card.units))
        cause = card.note or card.doubt
        return f" {was}, found it {now}" + (f" ({cause})" if cause else "")
    if theirs.identity != ours.identity:
        return f", found {theirs.identity}"
    if ours.numa and theirs.numa is not None and theirs.numa not in ours.numa:
        return f" on NUMA node {idset.encode(ours.numa)}, found it on node {theirs.numa}"
    if card.orphan and ours.ids:
        return ", found it on the bus but not in its driver"
    return None


def _division(mode: str, parts: int) -> str:
    return f"as one of {parts} in {mode} mode" if mode else "undivided"
