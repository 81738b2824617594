"""The source-by-target matrix as a heat map."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from robcaps_core import Transfer
from robcaps_core.evaluation.metrics import proportion
from robcaps_core.interfaces import metric
from robcaps_figures.text import legible

_MOST_PANELS, _PANELS_ACROSS = 9, 3
_MOST_ANNOTATED = 12
_MOST_UPRIGHT = 4

Accuracies = Sequence[Sequence[metric.Figure]]


def accuracies(transfer: Transfer, budget: float) -> Accuracies:
    """A column for each target. The first row is the clean images, and each other a source."""
    clean = [proportion(result.records.correct) for result in transfer.clean.values()]
    cells = ([transfer.cell(source, target, budget) for target in transfer.clean] for source in transfer.sources)
    return [clean, *([cell.accuracy for cell in row] for row in cells)]


def spanning(budgets: Sequence[float], most: int) -> list[float]:
    return [budgets[round(place)] for place in numpy.linspace(0, len(budgets) - 1, min(len(budgets), most))]


def transfer_map(transfer: Transfer) -> Figure:
    """A panel for each budget, or for nine that span them."""
    first = next(iter(transfer.clean.values()))
    attack = transfer.attack["name"] + " (targeted)" * transfer.attack["targeted"]
    panels = {transfer.budget_title(eps): accuracies(transfer, eps) for eps in spanning(transfer.budgets, _MOST_PANELS)}
    title = f"Transfer of {attack} on {first.dataset['name']}, {first.samples:,} images"
    return heat_maps(title, panels, transfer.names, [transfer.names.index(source) for source in transfer.sources])


def heat_maps(title: str, panels: Mapping[str, Accuracies], names: Sequence[str], sources: Sequence[int]) -> Figure:
    """`sources` are places among the `names`."""
    across = 2 if len(panels) == 4 else min(len(panels), _PANELS_ACROSS)
    down = math.ceil(len(panels) / across)
    columns, rows = (min(count, _MOST_ANNOTATED + 1) for count in (len(names), len(sources) + 1))
    is_tilted = len(names) > _MOST_UPRIGHT
    width = max(5.2, across * ((0.7 if is_tilted else 1.0) * columns + 1.4) + 1)
    figure = Figure(figsize=(width, down * (0.46 * rows + 1.1 + 0.6 * is_tilted) + 0.4), layout="constrained")
    figure.suptitle(legible(title, round(12 * width)), size=9.5)
    all_axes = [figure.add_subplot(down, across, number + 1) for number in range(len(panels))]
    for axes, (name, shares) in zip(all_axes, panels.items(), strict=True):
        image = _draw(axes, shares, names, sources)
        axes.set_title(legible(name, 40), size=9)
    label = "Accuracy, with 95% interval"
    figure.colorbar(image, ax=all_axes, format=PercentFormatter(1), label=label, aspect=max(14, 3 * rows) * down)
    return figure


def _draw(axes: Axes, shares: Accuracies, names: Sequence[str], sources: Sequence[int]) -> AxesImage:
    values = numpy.array([[item.value for item in row] for row in shares])
    image = axes.imshow(values, cmap="viridis", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for (row, column), value in numpy.ndenumerate(values if len(names) <= _MOST_ANNOTATED else []):
        _, low, high = shares[row][column]
        style: Any = {"ha": "center", "va": "center", "color": _ink(value), "in_layout": False}
        axes.text(column, row - 0.12, f"{value:.1%}", **style)
        axes.text(column, row + 0.22, f"{100 * low:.1f}–{100 * high:.1f}", size=6.5, **style)
    for row, source in enumerate(sources, start=1):
        corner, ink = (source - 0.46, row - 0.43), _ink(values[row, source])
        axes.add_patch(Rectangle(corner, 0.92, 0.86, fill=False, edgecolor=ink, linewidth=0.9, linestyle="--"))
    axes.axhline(0.5, color="white", linewidth=3)
    if len(names) > _MOST_UPRIGHT:
        labels = [legible(name, 24, 1 if len(names) > _MOST_ANNOTATED else 2) for name in names]
        axes.set_xticks(range(len(names)), labels, size=8, rotation=40, ha="right", rotation_mode="anchor")
    else:
        labels = [legible(name, 14, 4) for name in names]
        axes.set_xticks(range(len(names)), labels, size=8)
    axes.set_yticks(range(len(shares)), ["clean images", *(labels[source] for source in sources)], size=8)
    axes.set(xlabel="Target", ylabel="Source", frame_on=False)
    axes.tick_params(length=0)
    return image


def _ink(share: float) -> str:
    return "white" if share < 0.55 else "black"
