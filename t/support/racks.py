"""A site's own graph, of racks with SSDs, in the form that HPE Cray sites give Fluxion."""

from support.captures import ids


def racked(r, *, root="cluster0", ssds=True, per_rack=2):
    """`r`, which has one host name in each entry of its nodelist, with such a graph."""
    vertices, edges = [], []

    def add(parent, kind, last, **more):
        above = vertices[parent]["metadata"]["paths"]["containment"] if vertices else ""
        metadata = {"type": kind, "paths": {"containment": f"{above}/{last}"}, **more}
        if vertices:
            edges.append({"source": str(parent), "target": str(len(vertices))})
        vertices.append({"id": str(len(vertices)), "metadata": metadata})
        return len(vertices) - 1

    add(None, "cluster", root, name=root)
    execution = r["execution"]
    for rank, (host, entry) in enumerate(zip(execution["nodelist"], execution["R_lite"])):
        if rank % per_rack == 0:
            number = rank // per_rack
            rack = add(0, "rack", f"rack{number}", id=number, properties={"row": "a"})
            for i in range(2 * ssds):
                add(rack, "ssd", f"ssd{i}", id=i, unit="GiB", size=100)
        properties = {name: "" for name, own in execution["properties"].items() if rank in ids(own)}
        node = add(rack, "node", host, name=host, rank=rank, properties=properties)
        for kind, own in entry["children"].items():
            for i in sorted(ids(own)):
                add(node, kind, f"{kind}{i}", id=i, rank=rank)
    return {**r, "scheduling": {"graph": {"directed": True, "nodes": vertices, "edges": edges}}}


def in_one_rack(nodes, *, ssd=0, gpus=0, exclusive=False, command=("true",), **system):
    """A jobspec for nodes of one rack, with so many GiB of its SSDs."""
    leaves = [{"type": "core", "count": 1}] + [{"type": "gpu", "count": gpus}] * bool(gpus)
    slot = {"type": "slot", "count": 1, "label": "task", "with": leaves}
    inside = [{"type": "node", "count": nodes, "exclusive": exclusive, "with": [slot]}]
    inside += [{"type": "ssd", "count": ssd, "exclusive": True}] * bool(ssd)
    return {
        "version": 1,
        "resources": [{"type": "rack", "count": 1, "with": inside}],
        "tasks": [{"command": list(command), "slot": "task", "count": {"per_slot": 1}}],
        "attributes": {"system": {"duration": 0, "cwd": "/", **system}},
    }


def drawn(r):
    """The metadata of each vertex by its path, and each edge as two paths."""
    graph = r.get("scheduling", r)["graph"]
    paths = {v["id"]: v["metadata"]["paths"]["containment"] for v in graph["nodes"]}
    vertices = {paths[v["id"]]: v["metadata"] for v in graph["nodes"]}
    return vertices, {(paths[edge["source"]], paths[edge["target"]]) for edge in graph["edges"]}


def assert_kept(old, new):
    """`new` has every vertex, edge, path and property of `old`."""
    (vertices, edges), (new_vertices, new_edges) = drawn(old), drawn(new)
    assert edges <= new_edges
    for path, metadata in vertices.items():
        found = new_vertices[path]
        assert metadata.get("properties", {}).items() <= found.get("properties", {}).items()
        assert all(found[key] == value for key, value in metadata.items() if key != "properties")
