"""``python -m bench [NAME...]``: print each benchmark's table, and keep the rows in build/bench."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import sys
from pathlib import Path

from bench.plot import plot
from bench.report import table

NAMES = (
    "encode",
    "matching",
    "throughput",
    "alignment",
    "switches",
    "shell",
    "classes",
    "seeding",
    "startup",
    "preflight",
)
TOP = Path(__file__).resolve().parents[1]
RESULTS = TOP / "build" / "bench"


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"bench: there is no {min(unknown)!r}; there are {', '.join(NAMES)}")
    if not shutil.which("flux") or not (TOP.parent / "shared" / "topologies").is_dir():
        sys.exit("bench: this needs flux on PATH, and the captures in ../shared/topologies")
    os.environ["FLUX_TOPO_CONFIG"] = os.devnull
    os.environ["SHELL"] = "/bin/sh"  # Under a broker, bash would run the user's .bashrc.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    RESULTS.mkdir(parents=True, exist_ok=True)
    for name in names or NAMES:
        rows = importlib.import_module(f"bench.{name}").run()
        (RESULTS / f"{name}.json").write_text(json.dumps(rows))
        print(f"\n## {name}\n\n{table(rows)}", flush=True)
        if name == "alignment":
            plot(rows, RESULTS / "plot.svg")


main(sys.argv[1:])
