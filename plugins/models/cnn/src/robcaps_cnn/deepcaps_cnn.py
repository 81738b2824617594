"""RobCaps' capsule-free twin of DeepCaps."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from robcaps_capsules.recipes import deepcaps_paper
from robcaps_cnn import DeepCapsCnnOptions
from robcaps_cnn.chain import Chain
from robcaps_cnn.layers import Layers, Readout, convolution
from robcaps_cnn.recipes import fast_recipe
from robcaps_core import ModelSpec, Recipe, TrainingTask

NARROW, WIDE = 128, 256


def deepcaps_cnn(spec: ModelSpec, options: DeepCapsCnnOptions) -> Chain:
    channels, height, width = spec.shape
    sides = (options.resolution, options.resolution) if options.resolution else (height, width)
    positions = sum(math.prod(math.ceil(side / stride) for side in sides) for stride in (8, 16))
    layers: Layers = {
        "normalise": spec.normaliser((0.5,), (0.25,)) if spec.shape[0] == 3 else spec.normaliser(),
        "resize": Resize(sides) if options.resolution else nn.Identity(),
        "stem": nn.Sequential(convolution(channels, NARROW, bias=True), nn.ReLU(inplace=True), nn.BatchNorm2d(NARROW)),
        "cells": nn.Sequential(Cell(NARROW, NARROW), Cell(NARROW, WIDE), Cell(WIDE, WIDE)),
        "last_cell": LastCell(WIDE, WIDE),
        "linear": Readout(WIDE * positions, spec.classes),
    }
    return Chain(layers, _recipes)


class Resize(nn.Module):
    def __init__(self, sides: tuple[int, int]) -> None:
        super().__init__()
        self.sides = sides

    def forward(self, images: Tensor) -> Tensor:
        return functional.interpolate(images, self.sides, mode="bilinear", antialias=True)


class Cell(nn.Module):
    """Halves the map, and adds a two-layer branch to a one-layer skip."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.entry = _layer(inputs, outputs, stride=2)
        self.first, self.second, self.skip = (_layer(outputs, outputs) for _ in range(3))

    def forward(self, features: Tensor) -> Tensor:
        halved = self.entry(features)
        return self.second(self.first(halved)) + self.skip(halved)


class LastCell(Cell):
    """The classifier reads this cell's input as well as its output."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([super().forward(features).flatten(1), features.flatten(1)], 1)


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(convolution(inputs, outputs, stride=stride), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _recipes(task: TrainingTask) -> dict[str, Recipe]:
    return {
        "quick": Recipe(epochs=task.epochs_for(3_500), batch_size=16, learning_rate=5e-4),
        "fast": fast_recipe(task, 250_000),
        # RobCaps trains all its networks alike, so this is DeepCaps' first phase.
        "paper": deepcaps_paper(task, hard_phase=0.0),
    }
