"""Made-up machines with links between their GPUs."""

import re

from support.machines import Domain, machine_xml, nvidia

#: Bridged pairs of PCIe cards in two domains of four. Neighbouring ids are not linked.
PAIRS = [(0, 2), (1, 3), (4, 6), (5, 7)]
#: Two sets of four, each over two domains.
QUADS = [(0, 1, 4, 5), (2, 3, 6, 7)]


def linked_xml(sets, domains=2, products=("2331",) * 8):
    """Eight GPUs and 32 cores, evenly over the domains, with NVLink within each of `sets`."""
    cards = [nvidia(f"0000:{i + 1:x}0:00.0", i, product=products[i]) for i in range(8)]
    each = 8 // domains
    parts = [Domain(4 * each, cards[i : i + each]) for i in range(0, 8, each)]
    xml = machine_xml([parts[: domains // 2], parts[domains // 2 :]] if domains > 1 else [parts])
    xml = re.sub(r'name="nvml([0-9])"', r'\g<0> gp_index="900\1"', xml)
    speeds = [
        10**6 if a == b else 300_000 * any(a in ids and b in ids for ids in sets)
        for a in range(8)
        for b in range(8)
    ]
    lists = {"indexes": range(9000, 9008), "u64values": speeds}
    texts = {tag: "".join(f"{n} " for n in numbers) for tag, numbers in lists.items()}
    body = "".join(f'<{tag} length="{len(text)}">{text}</{tag}>' for tag, text in texts.items())
    head = '<distances2 type="OSDev" nbobjs="8" kind="9" name="NVLinkBandwidth" indexing="gp">'
    return xml.replace("</topology>", f"{head}{body}</distances2>\n</topology>")


def is_dealt_in(gpus, size, sets):
    """Whether `gpus` are groups of `size`, each within one of `sets`."""
    return all(len(set(gpus) & set(ids)) % size == 0 for ids in sets)
