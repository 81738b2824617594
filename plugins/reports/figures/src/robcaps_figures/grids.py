"""Grids of images: adversarial examples and reconstructions."""

import textwrap

import torch
from matplotlib.figure import Figure
from torch import Tensor

from robcaps_core import Model, Result, Split
from robcaps_core.evaluation.labels import threat_label
from robcaps_core.evaluation.request import choose_samples

_RECONSTRUCTED = 10

Tile = tuple[Tensor, str]


def example_grid(result: Result, model: str) -> Figure:
    """Clean images, their cheapest adversarial examples, and the differences stretched to full contrast."""
    rows: dict[str, list[Tile]] = {"clean": [], "adversarial": [], "difference": []}
    for example in result.examples:
        position, difference = example.position, example.adversarial - example.clean
        rows["clean"].append((example.clean, result.class_name(int(result.records.label[position]))))
        rows["adversarial"].append((example.adversarial, result.class_name(int(result.records.fooled_as[position]))))
        stretched = 0.5 + difference / (2 * difference.abs().max().clamp_min(1e-12))
        rows["difference"].append((stretched, f"{threat_label(result)} {result.records.distance[position]:.3g}"))
    return _grid(rows, f"{model} under {result.attack['name']}")


def reconstruction_grid(model: Model, test: Split) -> Figure:
    images, labels = test.batch(choose_samples(test, _RECONSTRUCTED, seed=0), next(model.parameters()).device)
    with torch.no_grad():
        drawn, predictions = model.reconstruct(images), model(images).argmax(1)

    def tiles(pictures: Tensor, classes: Tensor) -> list[Tile]:
        names = [test.class_names[label] if test.class_names else str(label) for label in classes.tolist()]
        return list(zip(pictures.cpu(), names, strict=True))

    rows = {"input": tiles(images, labels), "reconstruction": tiles(drawn, predictions)}
    return _grid(rows, "Test images, drawn again from the winning capsule")


def _grid(rows: dict[str, list[Tile]], title: str) -> Figure:
    columns = max(map(len, rows.values()))
    figure = Figure(figsize=(max(6.0, 1.15 * columns + 0.4), 1.5 * len(rows) + 0.3), layout="constrained")
    figure.suptitle(title)
    for row_axes, (name, tiles) in zip(figure.subplots(len(rows), columns, squeeze=False), rows.items(), strict=True):
        row_axes[0].set_ylabel(name)
        for axes, (image, caption) in zip(row_axes, tiles, strict=True):
            pixels = image.permute(1, 2, 0) if len(image) == 3 else image.mean(0)
            axes.imshow(pixels.clamp(0, 1).numpy(), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
            axes.set_title(textwrap.fill(caption, 17, max_lines=2, placeholder="…"), fontsize=8)
            axes.set(xticks=[], yticks=[], frame_on=False)
    return figure
