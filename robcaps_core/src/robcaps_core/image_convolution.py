"""A faster input gradient for a model's first convolution on a CPU.

The library vectorises that gradient over the input channels, of which an image has one or three. As a 1×1
convolution and a fold it is the same sum, and fills the vectors.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_MOST_CHANNELS = 4
_FEWEST_FILTERS = 64


def image_convolution(images: Tensor, weight: Tensor, *settings: Any) -> Tensor:
    """`conv2d`, with its arguments in order, as `nn.Conv2d` passes them."""
    if len(settings) == 5 and images.requires_grad and images.device.type == "cpu":
        bias, stride, padding, dilation, groups = settings
        frozen = not weight.requires_grad and (bias is None or not bias.requires_grad)
        thin = weight.shape[1] <= _MOST_CHANNELS and len(weight) >= _FEWEST_FILTERS and groups == 1
        if frozen and thin and not isinstance(padding, str):
            return _FoldedGradient.apply(images, weight, bias, stride, padding, dilation)
    return functional.conv2d(images, weight, *settings)


class _FoldedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.sides, ctx.geometry = images.shape[2:], geometry
        return functional.conv2d(images, weight, bias, *geometry)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = ctx.saved_tensors
        stride, padding, dilation = ctx.geometry
        patches = functional.conv2d(gradient, weight.flatten(1).T[:, :, None, None]).flatten(2)
        return functional.fold(patches, ctx.sides, weight.shape[2:], dilation, padding, stride), *[None] * 5
