"""Line charts: accuracy against budget, and training history."""

import math
from collections.abc import Mapping, Sequence

import numpy
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from robcaps_core import Result
from robcaps_core.evaluation.labels import threat_label
from robcaps_core.evaluation.metrics import averaged, proportion
from robcaps_figures.charts import Curve, LineChart, Points
from robcaps_figures.text import legible

_CURVE_POINTS = 120
_MOST_COLUMNS = 3


def accuracy_points(seeds: Sequence[Result]) -> Points:
    """The mean accuracy of results that have the same budgets, from the clean images on."""
    budgets = [point.eps for point in seeds[0].points if point.eps > 0]
    if budgets and seeds[0].attack.get("minimises"):
        # Its distances settle every budget, not only those that were asked for.
        budgets = sorted({*budgets, *numpy.linspace(0, budgets[-1], _CURVE_POINTS)[1:].tolist()})
    clean = averaged([proportion(result.records.correct) for result in seeds])
    attacked = ((eps, averaged([proportion(result.records.survives(eps)) for result in seeds])) for eps in budgets)
    return ((0.0, clean), *attacked)


def accuracy_curves(results: Sequence[tuple[Result, str]]) -> Figure:
    """One panel for each threat model, and in it one curve with its 95% band for each result and its model's name."""
    threats = list(dict.fromkeys(threat_label(result) for result, _ in results))
    columns = min(len(threats), _MOST_COLUMNS)
    rows = math.ceil(len(threats) / columns)
    figure = Figure(figsize=(6.4 * columns, 4 * rows + 0.2 * len(results)), layout="constrained")
    for place, threat in enumerate(threats, start=1):
        axes = figure.add_subplot(rows, columns, place)
        shown = [(result, model) for result, model in results if threat_label(result) == threat]
        curves = tuple(
            Curve(f"{model}, {result.attack['name']}", accuracy_points([result]), number, "attacks" in result.attack)
            for number, (result, model) in enumerate(shown)
        )
        first = shown[0][0]
        LineChart("", f"{threat} budget", "Robust accuracy", curves, tuple(item.eps for item in first.points)).draw(
            axes
        )
        labels = [legible(curve.label, 85) for curve in curves]
        axes.legend(axes.lines, labels, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.14))
        axes.set_title(legible(f"{first.dataset['name']}, {first.samples:,} images, with 95% intervals", 70))
    return figure


def training_curves(history: Sequence[Mapping[str, float]], title: str) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    figure.suptitle(legible(title, 100))
    for axes, measure in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for label, marker in (("training", ""), ("validation", "o"), ("robust validation", "s")):
            key = f"{label.replace(' ', '_')}_{measure}".removeprefix("training_")
            entries = [entry for entry in history if key in entry]
            if entries:
                epochs, values = [entry["epoch"] for entry in entries], [entry[key] for entry in entries]
                axes.plot(epochs, values, marker=marker, markersize=4, label=label)
        axes.set(xlabel="Epoch", ylabel=measure.capitalize(), xlim=(0, None))
        axes.legend(frameon=False)
        axes.grid(alpha=0.25)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
