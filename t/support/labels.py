"""Read the class labels of an R, with code that shares nothing with the product."""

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
