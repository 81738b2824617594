"""Class capsules on a ResNet-18 backbone."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torchvision
from torch import Tensor, nn
from torch.nn import functional

from robcaps_capsules.dtypes import widened
from robcaps_capsules.model import CapsuleModel
from robcaps_capsules.squash import poses_of, squash_map
from robcaps_capsules.votes import MatrixRouting
from robcaps_cnn import ResNetOptions
from robcaps_cnn.layers import in_sequence
from robcaps_cnn.recipes import fast_recipe, sgd_recipe
from robcaps_cnn.resnet import has_imagenet_stem, trunk
from robcaps_core import Capsules, ModelSpec, Recipe, RoutingLayer, TrainingTask
from robcaps_core.interfaces.model import as_logits

TYPES = 64
CHILD_SIZE = 8
CLASS_SIZE = 16


class ResNetCaps(CapsuleModel):
    def __init__(self, spec: ModelSpec, options: ResNetOptions) -> None:
        super().__init__()
        stride = 32 if has_imagenet_stem(spec, options) else 8
        positions = math.prod(math.ceil(side / stride) for side in spec.shape[1:])
        self.normalise = spec.normaliser()
        self.backbone = in_sequence(trunk(torchvision.models.resnet18(), spec, options))
        self.primary_norm = nn.BatchNorm2d(TYPES * CHILD_SIZE)
        self.classifier = spec.route(RoutingLayer(TYPES * positions, CHILD_SIZE, spec.classes, CLASS_SIZE))
        self.decoder = None
        if isinstance(self.classifier, MatrixRouting):
            # The reference's scale. On log-lengths, smaller weights make the first SGD steps huge.
            limit = math.sqrt(6 / (spec.classes * CLASS_SIZE * CHILD_SIZE))
            nn.init.uniform_(self.classifier.weight, -limit, limit)

    def encode(self, images: Tensor) -> Capsules:
        features = self.primary_norm(self.backbone(self.normalise(images)))
        return Capsules(poses_of(squash_map(features, CHILD_SIZE), CHILD_SIZE))

    def loss(self, images: Tensor, labels: Tensor, *, hard: bool = False) -> tuple[Tensor, Tensor]:
        """The negative log of the true class's share of the lengths."""
        parents = self.classifier(self.encode(images))
        scores = widened(parents.presence())
        loss = functional.cross_entropy(as_logits(scores, "lengths"), labels)
        if parents.activations is not None:
            # Such a rule's scores ignore the poses, which a vote attack follows.
            loss = loss + functional.cross_entropy(as_logits(self.vote_scores(parents.poses), "lengths"), labels)
        return loss, scores

    def recipes(self, task: TrainingTask) -> Mapping[str, Recipe]:
        paper = sgd_recipe(task, 79, (50,), 0.0)
        return {
            "quick": Recipe(epochs=task.epochs_for(3_500), batch_size=32, optimiser="muon", learning_rate=2e-3),
            "fast": fast_recipe(task, 100_000),
            "paper": replace(paper, batch_size=256, decay=0.01, shift=paper.shift if task.mirrors else 0.0),
        }
