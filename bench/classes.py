"""Everyday commands on 200 nodes that each have a class of their own, beside 200 equal nodes."""

from __future__ import annotations

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import flux_topo
from bench.report import Row
from flux_topo.bundled import SAMPLES

NODES, ROUNDS = 200, 9
_SUBMIT = "flux submit --urgency=hold -c4 -g1 true"
#: What to time, and what to run before it.
_WORK = {
    "`flux resource list`": ("flux resource list", "true"),
    "a submission": (_SUBMIT, _SUBMIT),
    # Flux starts the rewrite anew after five idle seconds.
    "a submission after a pause": (_SUBMIT, "sleep 6"),
    "`flux topo status`": ("flux topo status", "true"),
}
_HOLD = "import json, os; print(json.dumps(dict(os.environ)), flush=True); input()"


def run(rounds: int = ROUNDS) -> list[Row]:
    rows = []
    with _instance(NODES) as many, _instance(1) as one:
        for work, (command, before) in _WORK.items():
            # In turns, so that a change in the machine's load falls on both.
            turns = [[_time(env, command, before) for env in (many, one)] for _ in range(rounds)]
            ours, peer = map(statistics.median, zip(*turns))
            name = f"{NODES} classes: {work}"
            rows.append(Row(name, ours, peer, "ms", "one class", "at most 2x", ours <= 2 * peer))
    return rows


@contextlib.contextmanager
def _instance(classes: int) -> Iterator[dict[str, str]]:
    """Yield the environment of a sandbox whose classes differ in the name of a NIC."""
    node = flux_topo.discover_node(SAMPLES / "gpu-node.xml")
    nic, *others = node.nics
    records = {
        f"n{rank}": replace(node, nics=(replace(nic, name=f"ib{rank % classes}"), *others))
        for rank in range(NODES)
    }
    with tempfile.TemporaryDirectory() as scratch:
        flux_topo.encode_cluster(records, path := Path(scratch, "R"))
        sandbox = [sys.executable, "-m", "flux_topo", "sandbox", f"--resources={path}", "--"]
        with subprocess.Popen(
            [*sandbox, sys.executable, "-c", _HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            assert process.stdout
            env = json.loads(process.stdout.readline())
            # This waits until Fluxion has read the graph.
            _time(env, "flux run -g1 --setattr=exec.test.run_duration=1ms true", "true")
            yield env
            process.communicate(b"\n")


def _time(env: dict[str, str], command: str, before: str) -> float:
    subprocess.run(before.split(), env=env, check=True, stdout=subprocess.DEVNULL)
    start = time.perf_counter()
    subprocess.run(command.split(), env=env, check=True, stdout=subprocess.DEVNULL)
    return 1000 * (time.perf_counter() - start)
