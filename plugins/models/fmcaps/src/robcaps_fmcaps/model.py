"""The FMCaps network."""

import itertools
import math
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from robcaps_capsules.dtypes import widened
from robcaps_capsules.squash import squash
from robcaps_capsules.twins import twin_of
from robcaps_cnn.blocks import WIDTHS, PreActivationBlock, stages
from robcaps_cnn.layers import Layers, convolution, in_sequence
from robcaps_cnn.recipes import fast_recipe, sgd_recipe
from robcaps_core import Capsules, Model, ModelSpec, Options, Recipe, RobcapsError, RoutingLayer, TrainingTask
from robcaps_fmcaps.folding import without_entry_norms
from robcaps_routing_fm.rule import FmAgreement

TYPES = 4
SIZE = 16
HIDDEN_CAPSULES = (32, 16)


class FmCaps(Model):
    has_votes = True

    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__()
        channels, *sides = spec.shape
        counts = (TYPES * math.prod(math.ceil(side / 8) for side in sides), *HIDDEN_CAPSULES, spec.classes)
        layers = [spec.route(RoutingLayer(below, SIZE, above, SIZE)) for below, above in itertools.pairwise(counts)]
        if not isinstance(layers[0], FmAgreement):
            raise RobcapsError(
                "fmcaps takes its logits from FM agreement, so its routing must be fm. "
                "Drop the routing, or try it on shallowcaps or deepcaps."
            )
        self.normalise = spec.normaliser()
        self.backbone = _backbone(channels)
        self.primary_norm = nn.BatchNorm1d(SIZE)
        self.layers = nn.Sequential(*layers)

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(_standardised(self.normalise(images))).permute(0, 2, 3, 1)
        poses = squash(self.primary_norm(widened(features).reshape(-1, SIZE)))
        return self.layers(Capsules(poses.view(len(images), -1, SIZE))).activations

    def scores_and_votes(self, images: Tensor) -> tuple[Tensor, Tensor]:
        # With n unit votes of mean m, a logit is n‖m‖² - 1: the scores already are the readout of the mean vote.
        scores = self(images)
        return scores.detach(), scores

    def for_search(self) -> "FmCaps":
        blocks = [layer for layer in self.backbone.modules() if isinstance(layer, PreActivationBlock)]
        stem, *_, norm, relu, primary = self.backbone
        backbone = nn.Sequential(stem, without_entry_norms(blocks), norm, relu, primary)
        layers = nn.Sequential(*(cast(FmAgreement, layer).for_search() for layer in self.layers))
        return twin_of(self, backbone=backbone, layers=layers)

    def recipes(self, task: TrainingTask) -> Mapping[str, Recipe]:
        return {
            "quick": Recipe(epochs=task.epochs_for(7_000), batch_size=32, optimiser="muon", learning_rate=3e-3),
            "fast": fast_recipe(task, 250_000),
            "paper": sgd_recipe(task, 163, (81, 122), 2e-4),
        }


def _standardised(images: Tensor) -> Tensor:
    """Each image by its own mean and deviation, which has a floor so that a flat image stays finite."""
    variance, mean = torch.var_mean(images, (1, 2, 3), correction=0, keepdim=True)
    return (images - mean) * variance.clamp_min(1 / math.prod(images.shape[1:])).rsqrt()


def _backbone(channels: int) -> nn.Sequential:
    blocks = stages(PreActivationBlock, 8)
    # The stem has just normalised and rectified this block's input.
    cast(PreActivationBlock, blocks["layer1"][0]).entry = nn.Identity()
    layers: Layers = {
        "stem": nn.Sequential(convolution(channels, WIDTHS[0]), nn.BatchNorm2d(WIDTHS[0]), nn.ReLU(inplace=True)),
        **blocks,
        "bn": nn.BatchNorm2d(WIDTHS[-1]),
        "relu": nn.ReLU(inplace=True),
        "primary": convolution(WIDTHS[-1], TYPES * SIZE, 5, stride=2),
    }
    return in_sequence(layers)
