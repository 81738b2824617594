"""The DeepCaps network."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robcaps_capsules.dtypes import working_dtype
from robcaps_capsules.model import CapsuleModel
from robcaps_capsules.squash import poses_of
from robcaps_capsules.twins import twin_of
from robcaps_core import Capsules, ModelSpec, Recipe, RoutingLayer, TrainingTask
from robcaps_deepcaps import DeepCapsOptions
from robcaps_deepcaps.cells import TYPES, Cell, FoldedConvCaps
from robcaps_deepcaps.decoder import Decoder
from robcaps_deepcaps.recipes import recipes
from robcaps_routing_dynamic.rules import GridRouting

STEM_CHANNELS = 128
CHILD_SIZE = 8
CLASS_SIZE = 32


class DeepCaps(CapsuleModel):
    reconstruction_weight = 0.4

    def __init__(self, spec: ModelSpec, options: DeepCapsOptions) -> None:
        super().__init__()
        channels, height, width = spec.shape
        self.sides = (options.resolution, options.resolution) if options.resolution else (height, width)
        positions = sum(math.prod(math.ceil(side / stride) for side in self.sides) for stride in (8, 16))
        classifier = spec.route(RoutingLayer(TYPES * positions, CHILD_SIZE, spec.classes, CLASS_SIZE, bias=True))
        grid = RoutingLayer(TYPES, CHILD_SIZE, TYPES, CHILD_SIZE, bias=True)

        self.normalise = spec.normaliser((0.5,), (0.25,)) if channels == 3 else spec.normaliser()
        self.stem = nn.Conv2d(channels, STEM_CHANNELS, 3, padding=1).to(memory_format=torch.channels_last)
        self.stem_norm: nn.Module = nn.BatchNorm2d(STEM_CHANNELS, eps=1e-3)
        wide = TYPES * CHILD_SIZE
        self.cells = nn.Sequential(Cell(STEM_CHANNELS, 4), Cell(TYPES * 4, CHILD_SIZE), Cell(wide, CHILD_SIZE))
        self.routed_cell = Cell(wide, CHILD_SIZE, skip=classifier.on_grid(grid) or GridRouting(grid))
        self.classifier = classifier
        self.decoder = Decoder(CLASS_SIZE, spec.shape, self.sides)
        nn.init.xavier_uniform_(self.stem.weight)
        nn.init.zeros_(self.stem.bias)  # type: ignore[arg-type]

    def encode(self, images: Tensor) -> Capsules:
        if images.shape[2:] != self.sides:
            images = functional.interpolate(images, self.sides, mode="bilinear", antialias=True)
        # At stride 2 the reference pads an even side at its end, and torch at its start.
        # Turning the image half a circle makes the two the same, with no padded copy of any map.
        features = self.stem(self.normalise(images).flip(2, 3))
        third = self.cells(self.stem_norm(features.to(working_dtype(self.stem.weight)).relu_()))
        maps = (self.routed_cell(third), third)
        return Capsules(torch.cat([poses_of(item, CHILD_SIZE).transpose(1, 2) for item in maps], 2).transpose(1, 2))

    def for_search(self) -> CapsuleModel:
        first: Any = self.cells[0]
        first = twin_of(first, entry=FoldedConvCaps(self.stem_norm, first.entry, self.sides))
        return twin_of(super().for_search(), stem_norm=nn.Identity(), cells=nn.Sequential(first, *self.cells[1:]))

    def recipes(self, task: TrainingTask) -> Mapping[str, Recipe]:
        return recipes(task, self.sides)
