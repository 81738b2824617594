"""The YaoCaps network."""

import itertools
import math
from collections.abc import Mapping
from typing import cast

from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock

from robcaps_capsules.dtypes import widened
from robcaps_capsules.twins import twin_of
from robcaps_cnn.layers import Readout, in_sequence
from robcaps_cnn.recipes import fast_recipe, sgd_recipe
from robcaps_core import Capsules, Model, ModelSpec, Recipe, RobcapsError, RoutingLayer, TrainingTask
from robcaps_routing_inverted_attention.rule import InvertedAttention
from robcaps_routing_inverted_attention.windowed import WINDOW, WindowedAttention
from robcaps_yaocaps import YaoCapsOptions
from robcaps_yaocaps.folding import FoldedEntry

NARROW, WIDE = 64, 128
TYPES = 32
DENSE_CAPSULES = 20
CIFAR_STATISTICS = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)


class YaoCaps(Model):
    has_votes = True

    def __init__(self, spec: ModelSpec, options: YaoCapsOptions) -> None:
        super().__init__()
        spec.require_side(13, "YaoCaps")
        channels, *sides = spec.shape
        large = options.form == "cifar100" or (options.form == "auto" and spec.classes >= 100)
        size = 36 if large else 16
        positions = math.prod((math.ceil(side / 2) - WINDOW) // 2 + 1 - (WINDOW - 1) for side in sides)
        counts = [TYPES * positions, *[DENSE_CAPSULES] * large, spec.classes]
        dense = [spec.route(RoutingLayer(below, size, above, size)) for below, above in itertools.pairwise(counts)]
        if not isinstance(dense[0], InvertedAttention):
            raise RobcapsError(
                "yaocaps iterates all its layers together, which only inverted-attention can do. "
                "Drop the routing, or try it on shallowcaps or deepcaps."
            )
        grid = RoutingLayer(TYPES, size, TYPES, size)

        self.normalise = spec.normaliser(*CIFAR_STATISTICS) if channels == 3 else spec.normaliser()
        self.backbone = _backbone(channels, TYPES * size)
        self.primary_norm = nn.LayerNorm(size)
        self.layers = nn.ModuleList([*(WindowedAttention(grid, dense[0].options, stride) for stride in (2, 1)), *dense])
        self.readout = Readout(size, 1)
        self.entry: FoldedEntry | None = None  # a search twin's

    @property
    def classifier(self) -> InvertedAttention:
        return cast(InvertedAttention, self.layers[-1])

    def forward(self, images: Tensor) -> Tensor:
        return self._logits(self._route(images)[1])

    def scores_and_votes(self, images: Tensor) -> tuple[Tensor, Tensor]:
        children, parents = self._route(images)
        votes = self.classifier.norm(self.classifier.mean_votes(Capsules(children)))
        return self._logits(parents).detach(), self._logits(votes)

    def _route(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The children that the class layer's last pass read, and the class poses that it gave."""
        layers = cast(list[InvertedAttention], list(self.layers))
        features = self.backbone(self.normalise(images))
        if self.entry is None:
            poses = [self.primary_norm(widened(features.permute(0, 2, 3, 1)).unflatten(-1, (TYPES, -1)))]
        else:
            poses, layers = [self.entry(features)], layers[1:]
        for layer in layers:
            poses.append(layer.start(poses[-1]))
        # An update climbs one layer in each pass, so only the top `passes_left` layers can still reach the logits.
        # Going downwards, each layer reads its children as the previous pass left them.
        for passes_left in range(self.classifier.options.iterations - 1, 0, -1):
            for index in reversed(range(len(layers))[-passes_left:]):
                poses[index + 1] = layers[index].update(poses[index], poses[index + 1])
        return poses[-2], poses[-1]

    def _logits(self, poses: Tensor) -> Tensor:
        return self.readout(poses.flatten(0, 1)).view(poses.shape[:2])

    def for_search(self) -> "YaoCaps":
        if self.classifier.options.iterations > len(self.layers):  # the first layer runs again, and reads its children
            return self
        primary, first = cast(nn.Conv2d, self.backbone[-1]), cast(WindowedAttention, self.layers[0])
        return twin_of(self, backbone=self.backbone[:-1], entry=FoldedEntry(primary, self.primary_norm, first))

    def recipes(self, task: TrainingTask) -> Mapping[str, Recipe]:
        return {
            "quick": Recipe(epochs=task.epochs_for(3_500), batch_size=32, optimiser="muon", learning_rate=1e-2),
            "fast": fast_recipe(task, 100_000),
            "paper": sgd_recipe(task, 350, (150, 250), 5e-4),
        }


def _backbone(channels: int, outputs: int) -> nn.Sequential:
    projection = nn.Sequential(nn.Conv2d(NARROW, WIDE, 1, stride=2, bias=False), nn.BatchNorm2d(WIDE))
    return in_sequence(
        {
            "conv1": nn.Conv2d(channels, NARROW, 3, padding=1, bias=False),
            "bn1": nn.BatchNorm2d(NARROW),
            "relu": nn.ReLU(inplace=True),
            "layer1": nn.Sequential(*(BasicBlock(NARROW, NARROW) for _ in range(3))),
            "layer2": nn.Sequential(
                BasicBlock(NARROW, WIDE, 2, projection), *(BasicBlock(WIDE, WIDE) for _ in range(3))
            ),
            "primary": nn.Conv2d(WIDE, outputs, 1, bias=False),
        }
    )
