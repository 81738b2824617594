"""The Efficient-CapsNet network."""

from collections.abc import Mapping

from torch import Tensor, nn

from robcaps_capsules.decoder import DenseDecoder
from robcaps_capsules.model import CapsuleModel
from robcaps_cnn.layers import Layers, he_initialised, in_sequence
from robcaps_cnn.recipes import fast_recipe
from robcaps_core import Capsules, ModelSpec, Options, Recipe, RoutingLayer, TrainingTask
from robcaps_routing_self_attention.squash import exponential_squash

CHILDREN = 16
CHILD_SIZE = 8
CLASS_SIZE = 16


class EfficientCapsNet(CapsuleModel):
    def __init__(self, spec: ModelSpec, options: Options) -> None:
        super().__init__()
        spec.require_side(11, "Efficient-CapsNet")
        channels, height, width = spec.shape
        features = CHILDREN * CHILD_SIZE
        # The depthwise kernel covers the whole last map, which is 9×9 for 28-pixel images.
        primary = nn.Conv2d(features, features, ((height - 9) // 2, (width - 9) // 2), groups=features)
        nn.init.xavier_uniform_(primary.weight)
        nn.init.zeros_(primary.bias)  # type: ignore[arg-type]
        layers: Layers = {
            "layer1": _layer(channels, 32, 5),
            "layer2": _layer(32, 64, 3),
            "layer3": _layer(64, 64, 3),
            "layer4": _layer(64, features, 3, stride=2),
            "primary": primary,
        }
        self.normalise = spec.normaliser()
        self.backbone = in_sequence(layers)
        self.classifier = spec.route(RoutingLayer(CHILDREN, CHILD_SIZE, spec.classes, CLASS_SIZE))
        self.decoder = DenseDecoder(spec.classes, CLASS_SIZE, spec.shape)

    def encode(self, images: Tensor) -> Capsules:
        return Capsules(exponential_squash(self.backbone(self.normalise(images)).view(-1, CHILDREN, CHILD_SIZE)))

    def vote_scores(self, mean_votes: Tensor) -> Tensor:
        return exponential_squash(mean_votes).norm(dim=-1)

    def recipes(self, task: TrainingTask) -> Mapping[str, Recipe]:
        return {
            "quick": Recipe(epochs=task.epochs_for(7_500), batch_size=32, optimiser="muon", learning_rate=5e-3),
            "fast": fast_recipe(task, 500_000),
            "paper": Recipe(
                epochs=150,
                batch_size=16,
                learning_rate=5e-4,
                schedule="steps",
                decay=0.97,
                decay_every=1,
                lowest_rate=0.1,
                mixed_precision=False,
                keep="best",
                **task.augmentation(),
            ),
        }


def _layer(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    unpadded = he_initialised(nn.Conv2d(inputs, outputs, kernel, stride))
    return nn.Sequential(unpadded, nn.ReLU(inplace=True), nn.BatchNorm2d(outputs, eps=1e-3))
