"""Build small Kubernetes manifests."""

import json


def container(cpu=1, gpus=0, **more):
    return {"resources": {"limits": {"cpu": cpu, "nvidia.com/gpu": gpus}}, **more}


def template(*containers, **more):
    return {"template": {"spec": {"containers": containers}}, **more}


def workload(kind, name="w", **spec):
    return json.dumps({"kind": kind, "metadata": {"name": name}, "spec": spec})
