"""Where a running instance keeps R, and how to replace it there and take that back."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

from flux_topo.deploy.reload_target import Current
from flux_topo.errors import FluxError, TopoError
from flux_topo.files import atomic_output
from flux_topo.flux import scheduler
from flux_topo.flux.class_tables import publish, with_few_tags
from flux_topo.flux.resources import load_r, whole_r
from flux_topo.graph.lanes import layout_of
from flux_topo.graph.node_stream import roster_of
from flux_topo.graph.writer import write_graph
from flux_topo.instance import write_r
from flux_topo.model.resources import ResourceSet

_Writer = Callable[[IO[str]], object]


class Store:
    def __init__(self, current: Current, resources: ResourceSet) -> None:
        """Refuses, before anything has changed, an R that could not be replaced."""
        self._current, self._resources = current, with_few_tags(current.broker, resources)
        table = current.config.get("resource", {})
        if "config" in table:
            raise TopoError(
                "R comes from [[resource.config]], which cannot hold a graph: save it with"
                " `flux kvs get resource.R`, and name that file in resource.path instead"
            )
        keys = [key for key in ("path", "scheduling") if key in table]
        # Flux opens a relative path from the broker's directory.
        folder = f"/proc/{current.broker.pid(rank=0)}/cwd"
        #: The configured files, by key. Without any, R is only in the instance.
        self.files = {key: os.path.realpath(os.path.join(folder, table[key])) for key in keys}
        for path in self.files.values():
            if not os.access(os.path.dirname(path), os.W_OK):
                raise TopoError(f"cannot replace {path}: run this as a user who may")
        # A graph of ours follows from the labels, and may be too large to be worth fetching.
        is_ours = self.files and current.fluxion and layout_of(current.resources).types
        self._old: Mapping[str, Any] = {}
        if not is_ours:
            self._old = whole_r(current.broker)

    @property
    def changes_graph(self) -> bool:
        return self._resources != self._current.resources

    def lost_types(self) -> list[str]:
        """The vertex types of the site's own graph that the new R would not have."""
        return write_r.lost_types(self._old) if self._current.fluxion else []

    @contextlib.contextmanager
    def replaced(self, before_undo: Callable[[], object]) -> Iterator[None]:
        """The instance has the new R in this block, and keeps it if the block ends well."""
        with tempfile.TemporaryDirectory(prefix="flux-topo-") as folder:
            copies = {key: shutil.copy(path, f"{folder}/{key}") for key, path in self.files.items()}
            try:
                self._put({key: self._writer(key) for key in self.files or ["path"]})
                yield
            except BaseException as error:
                before_undo()
                old = {key: _copier(path) for key, path in copies.items()}
                self._put(old or {"path": lambda stream: json.dump(self._old, stream)})
                if isinstance(error, TopoError):
                    raise FluxError(f"{error}; the instance has its old R again") from None
                raise

    def _writer(self, key: str) -> _Writer:
        current, resources = self._current, self._resources
        if key == "scheduling":
            if current.fluxion:
                return lambda stream: write_graph(roster_of(resources), stream)
            return lambda stream: json.dump(self._old["scheduling"], stream)
        if "scheduling" in self.files:
            return lambda stream: json.dump(resources.to_json(), stream)
        if current.fluxion:
            return lambda stream: write_r.write_for_fluxion(resources, current.grant, stream)
        return lambda stream: write_r.write_for_another(resources, self._old, stream)

    def _put(self, writers: Mapping[str, _Writer]) -> None:
        broker = self._current.broker
        if not self.files:
            load_r(broker, writers["path"], force=max(self._resources.hosts) >= broker.size())
            return
        with contextlib.ExitStack() as stack:
            for key, path in self.files.items():
                writers[key](stack.enter_context(atomic_output(path)))
        # After resource.reload, Flux takes any node that goes offline to be lost for good, as in
        # a batch job. A cluster's nodes must be able to reboot, so the module reads its file anew.
        module = scheduler.configured_module("resource", self._current.config)
        scheduler.unload(broker, [module])
        scheduler.load(broker, [module])
        publish(broker)


def _copier(path: str) -> _Writer:
    def copy(stream: IO[str]) -> None:
        with open(path, encoding="utf-8", newline="") as source:
            shutil.copyfileobj(source, stream)

    return copy
