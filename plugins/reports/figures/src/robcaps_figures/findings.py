"""Findings along their axes, such as accuracy against rotation."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from robcaps_core import Finding, Result
from robcaps_core.evaluation.labels import threat_label, words
from robcaps_figures.text import legible

_STYLES: Any = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))


def on_curves(result: Result) -> list[Finding]:
    return [item for item in result.findings if item.axis and item.is_share and item.value is not None]


def finding_curves(results: Sequence[tuple[Result, str]]) -> Figure:
    """One panel for each axis. A colour is a result, and a line style a finding."""
    shown = [(result, model) for result, model in results if on_curves(result)]
    titles = list(dict.fromkeys(item.axis for result, _ in shown for item in on_curves(result)))
    figure = Figure(figsize=(max(8.0, 4.2 * len(titles)), 3.8 + 0.2 * len(shown)), layout="constrained")
    for axes, title in zip(figure.subplots(1, len(titles), squeeze=False, sharey=True)[0], titles, strict=True):
        _draw_panel(axes, [[item for item in on_curves(result) if item.axis == title] for result, _ in shown])
        axes.set(xlabel=legible(title), ylim=(-0.02, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
    labels = [legible(f"{model}, {result.attack['name']} ({threat_label(result)})", 110) for result, model in shown]
    keys = [Line2D([], [], color=f"C{number}", linewidth=3) for number in range(len(shown))]
    figure.legend(keys, labels, frameon=False, loc="outside lower center")
    return figure


def _draw_panel(axes: Axes, of_results: Sequence[Sequence[Finding]]) -> None:
    names = list(dict.fromkeys(item.name for findings in of_results for item in findings))
    keys = []
    for position, name in enumerate(names):
        style, marker = _STYLES[position % len(_STYLES)]
        keys.append(Line2D([], [], color="0.3", linestyle=style, marker=marker, markersize=3))
        for number, findings in enumerate(of_results):
            if curve := [(item.at, item.value, *item.interval) for item in findings if item.name == name]:
                places, values, lows, highs = zip(*curve, strict=True)
                axes.plot(places, values, color=f"C{number}", linestyle=style, marker=marker, markersize=3)
                axes.fill_between(places, lows, highs, color=f"C{number}", alpha=0.1, linewidth=0)
    axes.legend(
        keys,
        map(words, names),
        frameon=False,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=min(2, len(names)),
        fontsize=8,
    )
