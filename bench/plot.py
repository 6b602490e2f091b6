"""Draw alignment and waits, beside the peers."""

from __future__ import annotations

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.report import Row

_COLOURS = {"flux-topo": "#0072b2", "stock Fluxion": "#999999", "TreePool": "#e69f00"}
_PANELS = (
    ("GPU jobs aligned, ", "GPU jobs aligned (%)", "%.0f"),
    ("Mean wait, ", "Mean wait (mean run times)", "%.2f"),
)
_SUFFIX = ", fcfs, `prefer`"


def plot(rows: list[Row], path: Path) -> None:
    """Draw the rows of the alignment benchmark for the default policy under FCFS."""
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    for axes, (prefix, title, form) in zip(figure.subplots(1, 2), _PANELS):
        bars: dict[str, dict[str, float]] = {who: {} for who in _COLOURS}
        for row in rows:
            if row.work.startswith(prefix) and row.work.endswith(_SUFFIX):
                group = row.work.removeprefix(prefix).removesuffix(_SUFFIX)
                bars["flux-topo"][group], bars[row.peer_name][group] = row.ours, row.peer or 0
        for i, (who, values) in enumerate(bars.items()):
            places = [x + 0.27 * (i - 1) for x in range(len(values))]
            drawn = axes.bar(places, list(values.values()), 0.25, color=_COLOURS[who], label=who)
            axes.bar_label(drawn, fmt=form, fontsize=8)
        axes.set_xticks(range(len(bars["flux-topo"])), list(bars["flux-topo"]), fontsize=8)
        axes.set_title(title, fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "flux-topo"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
