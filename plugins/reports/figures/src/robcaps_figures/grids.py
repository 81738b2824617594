"""Grids of images: adversarial examples and reconstructions."""

import math

import numpy
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from robcaps_core import Model, Result, Split
from robcaps_core.evaluation.labels import budget_label, threat_label
from robcaps_core.evaluation.request import choose_samples
from robcaps_figures.text import legible

_RECONSTRUCTED = 10
_TILE, _GAP, _CAPTION, _MARGIN = 1.0, 0.1, 0.36, 0.32  # inches

Tile = tuple[Tensor, str]


def example_rows(result: Result) -> dict[str, list[Tile]]:
    """Clean images, their cheapest adversarial examples, and the differences stretched to full contrast."""
    rows: dict[str, list[Tile]] = {"clean": [], "adversarial": [], "difference": []}
    threat = threat_label(result)
    for example in result.examples:
        position, difference = example.position, example.adversarial - example.clean
        rows["clean"].append((example.clean, result.class_name(int(result.records.label[position]))))
        rows["adversarial"].append((example.adversarial, result.class_name(int(result.records.fooled_as[position]))))
        stretched = 0.5 + difference / (2 * difference.abs().max().clamp_min(1e-12))
        rows["difference"].append((stretched, f"{threat} {_size(result, result.records.distance[position])}"))
    return rows


def _size(result: Result, distance: float) -> str:
    """As the tables write a budget, where the example uses all of one."""
    budgets = (budget_label(point.eps) for point in result.points if math.isclose(distance, point.eps, rel_tol=1e-3))
    return next((label for label in budgets if "/" in label), f"{distance:.3g}")


def example_grid(result: Result, title: str) -> Figure:
    return _grid(example_rows(result), title)


def reconstruction_grid(model: Model, test: Split) -> Figure:
    images, labels = test.batch(choose_samples(test, _RECONSTRUCTED, seed=0), next(model.parameters()).device)
    with torch.no_grad():
        drawn, predictions = model.reconstruct(images), model(images).argmax(1)

    def tiles(pictures: Tensor, classes: Tensor) -> list[Tile]:
        names = [test.class_names[label] if test.class_names else str(label) for label in classes.tolist()]
        return list(zip(pictures.cpu(), names, strict=True))

    rows = {"input": tiles(images, labels), "reconstruction": tiles(drawn, predictions)}
    return _grid(rows, "Test images, drawn again from the winning capsule")


def pixels(image: Tensor) -> NDArray[numpy.uint8]:
    """(H, W, 3) for a colour image, and otherwise (H, W)."""
    shown = image.permute(1, 2, 0) if len(image) == 3 else image.mean(0)
    return (255 * shown.nan_to_num().clamp(0, 1)).round().byte().numpy()


def _grid(rows: dict[str, list[Tile]], title: str) -> Figure:
    """All on one pair of axes, measured in inches: axes for each tile would take ten times as long."""
    width = max(5.2, _MARGIN + (_TILE + _GAP) * max(map(len, rows.values())))
    height = _MARGIN + (_TILE + _CAPTION) * len(rows) + _GAP
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
    axes.set_axis_off()
    axes.text(width / 2, _GAP, legible(title, round(12 * width), 1), ha="center", va="top", size=10)
    for row, (name, tiles) in enumerate(rows.items()):
        top = _MARGIN + _CAPTION + (_TILE + _CAPTION) * row
        axes.text(_MARGIN / 2, top + _TILE / 2, name, ha="center", va="center", rotation=90)
        for column, (image, caption) in enumerate(tiles):
            middle = _MARGIN + (_TILE + _GAP) * column + _TILE / 2
            tall, wide = (_TILE * side / max(image.shape[1:]) for side in image.shape[1:])
            extent = (middle - wide / 2, middle + wide / 2, top + tall, top)
            axes.imshow(pixels(image), "gray", vmin=0, vmax=255, aspect="auto", interpolation="none", extent=extent)
            axes.text(middle, top - 0.03, legible(caption, 16), ha="center", va="bottom", size=8)
    return figure
