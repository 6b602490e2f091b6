"""Read the class labels of an R, with code that shares nothing with the product."""

from functools import reduce

from support.captures import ids


def labels_of(r):
    """The ranks of each label, as an idset, whether R has a class table or a property for each."""
    properties = r["execution"].get("properties", {})
    labels = {name: ranks for name, ranks in properties.items() if name.startswith("topo1/")}
    for tag in (name for name in properties if name.startswith("topo2/")):
        table = r.get("topo") or r["scheduling"]["topo"]
        listed = sorted(rank for ranks in table["classes"].values() for rank in ids(ranks))
        assert (table["tag"], listed) == (tag, [*ids(properties[tag])])
        labels |= table["classes"]
    return labels


def other_properties(r):
    """The properties of R that do not stand for labels."""
    properties = r["execution"].get("properties", {})
    return {k: ranks for k, ranks in properties.items() if not k.startswith(("topo1/", "topo2/"))}


def labels_by_host(r):
    """For an R whose hosts are n0, n1, ..., in that order."""
    return {f"n{rank}": label for label, ranks in labels_of(r).items() for rank in ids(ranks)}


def checksum(label):
    """What a job's shell leaves in FLUX_TOPO_GRANT, to say which label it used."""
    return str(reduce(lambda total, byte: (total * 257 + byte) % (2**31 - 1), label.encode(), 0))
