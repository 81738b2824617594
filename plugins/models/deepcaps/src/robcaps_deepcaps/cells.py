"""DeepCaps' convolutional capsule layers and residual cells."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from robcaps_capsules.squash import squash_map
from robcaps_capsules.twins import frozen

TYPES = 32


class ConvCaps(nn.Conv2d):
    """A 3×3 convolution over all capsule channels, and a squash. It does no routing."""

    def __init__(self, inputs: int, size: int, stride: int = 1) -> None:
        super().__init__(inputs, TYPES * size, 3, stride, padding=1, bias=False)
        self.size = size
        # Glorot's scale as Keras computes it for the reference's kernels, which have six axes.
        limit = 3**0.5 * self.weight.numel() ** -0.25
        self.weight = nn.Parameter(
            torch.empty_like(self.weight, memory_format=torch.channels_last).uniform_(-limit, limit)
        )

    def forward(self, features: Tensor, residual: Tensor | None = None) -> Tensor:
        return squash_map(super().forward(features), self.size, residual)


class FoldedConvCaps(nn.Module):
    """A frozen batch norm and the `ConvCaps` after it, as one layer that never rewrites the large input map."""

    def __init__(self, norm: nn.Module, layer: ConvCaps, sides: tuple[int, int]) -> None:
        super().__init__()
        self.size, self.stride = layer.size, layer.stride
        with torch.no_grad(), torch.autocast(layer.weight.device.type, enabled=False):
            shift = norm(layer.weight.new_zeros(1, layer.in_channels, *sides))
            scale = norm(torch.ones_like(shift[..., :1, :1])) - shift[..., :1, :1]
            self.weight = frozen(layer.weight * scale)
            # A map and not a bias, because the padding is not shifted.
            self.offset = frozen(functional.conv2d(shift, layer.weight, None, self.stride, 1))

    def forward(self, features: Tensor) -> Tensor:
        sums = functional.conv2d(features, self.weight, None, self.stride, 1, 1, 1)
        return squash_map(sums.add_(self.offset.to(sums.dtype)), self.size)


class Cell(nn.Module):
    """Halves the map, and adds a two-layer branch to a one-layer skip. The sum is not squashed."""

    def __init__(self, inputs: int, size: int, skip: nn.Module | None = None) -> None:
        super().__init__()
        self.entry = ConvCaps(inputs, size, stride=2)
        self.first = ConvCaps(TYPES * size, size)
        self.second = ConvCaps(TYPES * size, size)
        self.skip = skip or ConvCaps(TYPES * size, size)

    def forward(self, features: Tensor) -> Tensor:
        halved = self.entry(features)
        return self.second(self.first(halved), self.skip(halved))
