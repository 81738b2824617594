"""Charts of shares with their intervals. They are laid out by hand, which takes half the time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from robcaps_core.evaluation.labels import budget_label
from robcaps_core.interfaces import metric
from robcaps_figures.style import look
from robcaps_figures.text import legible

WIDTH = 5.2  # inches
_MOST_BANDS = 4  # more would hide one another, and give way to bars
_MOST_MARKERS = 15
_LINE_HEIGHT = 0.17

Points = tuple[tuple[float, metric.Figure], ...]


@dataclass(frozen=True)
class Curve:
    label: str
    points: Points
    number: int  # chooses the colour and marker
    variant: int = 0  # chooses the line


@dataclass(frozen=True)
class LineChart:
    title: str
    x_label: str
    y_label: str
    curves: tuple[Curve, ...]
    budgets: tuple[float, ...] = ()  # those that were asked for, where the axis is one of budgets

    def figure(self) -> Figure:
        labels = [legible(curve.label, 60) for curve in self.curves]
        columns = max(1, min(3, len(labels), 76 // (8 + max(map(len, labels)))))
        legend = _LINE_HEIGHT * (math.ceil(len(labels) / columns) + sum(label.count("\n") for label in labels))
        figure, axes = _framed(self.title, left=0.68, below=0.6 + legend, height=2.5)
        self.draw(axes)
        spacing: Any = {"ncols": columns, "labelspacing": 0.4, "columnspacing": 1.2, "handlelength": 2.6}
        # If a label of wide letters overflows, it must not push the keys out of the picture.
        place: Any = "lower center" if max(map(len, labels)) < 45 else "lower left"
        figure.legend(axes.lines, labels, frameon=False, fontsize=8, loc=place, **spacing)
        return figure

    def draw(self, axes: Axes) -> None:
        for curve in self.curves:
            places, values, lows, highs = zip(*((at, *share) for at, share in curve.points), strict=True)
            style, is_dense = look(curve.number, curve.variant), len(places) > _MOST_MARKERS
            every = (curve.number % (step := len(places) // 8), step) if is_dense else (0, 1)
            # A variant, such as a worst case, often equals another curve. Its larger, hollow markers let that one show.
            marks: dict[str, Any] = {"markersize": 7, "fillstyle": "none"} if curve.variant else {"markersize": 4}
            axes.plot(places, values, linewidth=1.3, markevery=every, **marks, **style)
            if len(self.curves) <= _MOST_BANDS and len(places) > 1:
                axes.fill_between(places, lows, highs, color=style["color"], alpha=0.13, linewidth=0)
            else:
                marked = slice(every[0], None, every[1])
                axes.vlines(places[marked], lows[marked], highs[marked], color=style["color"], alpha=0.4, linewidth=1)
        axes.set(xlabel=legible(self.x_label, 64, 1), ylabel=legible(self.y_label, 36, 1), ylim=(-0.02, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
        _tick_grey_levels(axes, self.budgets)


@dataclass(frozen=True)
class Dot:
    label: str
    clean: float
    attacked: metric.Figure
    number: int


@dataclass(frozen=True)
class DotChart:
    """Accuracy under attacks that have one budget each, beside the clean accuracy."""

    title: str
    dots: tuple[Dot, ...]
    is_attacked: bool = True

    def figure(self) -> Figure:
        labels = [legible(dot.label, 32) for dot in self.dots]
        widest = max(len(line) for label in labels for line in label.split("\n"))
        row = 0.32 if any("\n" in label for label in labels) else 0.24
        figure, axes = _framed(self.title, left=0.25 + 0.068 * widest, below=0.5, height=row * len(labels) + 0.1)
        rows, colours = range(len(labels)), [look(dot.number)["color"] for dot in self.dots]
        values, lows, highs = zip(*(dot.attacked for dot in self.dots), strict=True)
        axes.scatter([dot.clean for dot in self.dots], rows, 26, facecolors="white", edgecolors="0.35", zorder=2)
        axes.hlines(rows, lows, highs, colors=colours, linewidth=1.6, zorder=3)
        axes.scatter(values, rows, 26, colours, zorder=3)
        axes.set_yticks(rows, labels, size=8)
        measure = "Accuracy: ● attacked, ○ clean" if self.is_attacked else "Clean accuracy"
        axes.set(xlabel=measure, xlim=(-0.02, 1.02), ylim=(len(labels) - 0.4, -0.6))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
        return figure


def _framed(title: str, *, left: float, below: float, height: float) -> tuple[Figure, Axes]:
    """A figure around axes of that height and those margins, in inches."""
    title = legible(title, 66)
    total = below + height + 0.36 + _LINE_HEIGHT * title.count("\n")
    figure = Figure(figsize=(WIDTH, total))
    figure.text(0.5, 1 - 0.08 / total, title, ha="center", va="top", size=9.5)
    return figure, figure.add_axes((left / WIDTH, below / total, 1 - (left + 0.22) / WIDTH, height / total))


def _tick_grey_levels(axes: Axes, budgets: Sequence[float]) -> None:
    """Budgets given in grey levels are ticked as they were given, as far as there is room."""
    if any("/" in budget_label(budget) for budget in budgets):
        ticks = [0.0]
        for budget in budgets:
            if budget - ticks[-1] > budgets[-1] / 9:
                ticks.append(budget)
        axes.set_xticks(ticks, [budget_label(tick) for tick in ticks])
