"""Small layers that the convolutional networks share."""

from collections import OrderedDict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from robcaps_core import ModelSpec

Layers = dict[str, nn.Module]


def normaliser(spec: ModelSpec) -> nn.Module:
    """Colour images default to ImageNet's statistics, which most published weights expect."""
    return spec.normaliser((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)) if spec.shape[0] == 3 else spec.normaliser()


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, *, bias: bool = False) -> nn.Conv2d:
    """A padded convolution."""
    return he_initialised(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=bias))


def he_initialised(layer: nn.Conv2d) -> nn.Conv2d:
    nn.init.kaiming_normal_(layer.weight)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def in_sequence(layers: Mapping[str, nn.Module]) -> nn.Sequential:
    """The named layers in order, laid out channels-last."""
    return nn.Sequential(OrderedDict(layers)).to(memory_format=torch.channels_last)


class Readout(nn.Linear):
    """A linear layer over all features that autocast leaves alone, as rounded logits would tie."""

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.flatten(1).to(self.weight.dtype))
