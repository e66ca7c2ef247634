"""Draws the results."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from cpu.rows import OURS, PEERS, Results

_COLUMNS = 3


def draw(rows: Mapping[str, Results], path: Path) -> None:
    """A panel for each row, with a bar for each contender's median and a line over its turns."""
    lines = -(-len(rows) // _COLUMNS)
    figure = Figure(figsize=(4.2 * min(len(rows), _COLUMNS), 2.2 * lines), layout="constrained")
    for index, (title, results) in enumerate(rows.items()):
        axes = figure.add_subplot(lines, min(len(rows), _COLUMNS), index + 1)
        for name, x in results.items():
            is_ours = name.startswith(OURS) or "rank" in name
            color = "#1f6fb2" if is_ours else "#9aa0a6" if name in PEERS else "#e0b040"
            axes.barh(name, 1e3 * x.seconds, color=color)
            axes.hlines(name, 1e3 * min(x.turns), 1e3 * max(x.turns), color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.set_title(title, fontsize=9)
        axes.set_xlabel("ms", fontsize=8)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
