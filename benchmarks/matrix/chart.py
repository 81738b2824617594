"""Each ratio beside its target, as a picture."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmarks.matrix import tables
from benchmarks.matrix.measuring import Figures
from robcaps_core import storage

MET, MISSED = "#0072b2", "#d55e00"
TICKS = (0.01, 0.03, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)


def draw(results: Figures, path: Path) -> None:
    rows = [row for row in tables.comparisons(results["cells"]) if row["target"]]
    if not rows:
        return
    ratios, targets = ([row[key] for row in rows] for key in ("ratio", "target"))
    figure = Figure(figsize=(9, 1.5 + 0.19 * len(rows)), dpi=100, layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    colours = [MET if row["met"] else MISSED for row in rows]
    axes.barh(places, [ratio - 1 for ratio in ratios], 0.7, left=1, color=colours)
    axes.plot(targets, places, "|", color="black", markersize=12, markeredgewidth=1.5)
    for place, row in enumerate(rows):
        label, end = tables.ratio(row) + ", weaker" * row["weaker"], max(row["ratio"], row["target"])
        axes.annotate(label, (end, place), (5, 0), textcoords="offset points", va="center", fontsize=7.5)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}×" for tick in TICKS], fontsize=8)
    axes.set_yticks(places, [row["title"].replace("`", "") for row in rows], fontsize=7.5)
    axes.set(xlim=(min(*ratios, 1) / 1.2, max(*ratios, *targets) * 2), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel(f"Times faster than the fastest peer\n{results['setting']['hardware']}", fontsize=8)
    axes.minorticks_off()
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="0.88")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    mark = Line2D([], [], color="black", marker="|", linestyle="", markersize=10, label="Target")
    keys = [Patch(color=MET, label="Met"), Patch(color=MISSED, label="Missed"), mark]
    figure.legend(handles=keys, loc="outside upper right", ncols=3, frameon=False, fontsize=8)
    with storage.atomically(path) as temporary:
        figure.savefig(temporary)
