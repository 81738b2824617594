"""A model's first convolution during a bfloat16 search: computed in float32, and handed on in bfloat16.

A CPU's library vectorises its input gradient over the input channels, of which an image has one or three. As a 1×1
convolution and a fold it is the same sum, and fills the vectors. Both directions take a few images at a time, since
the float32 map is the largest tensor of a pass, and allocating it whole costs more than computing it.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_MOST_CHANNELS = 4
_FEWEST_FILTERS = 64
_FEWEST_LOWERED = 16
_IMAGES_AT_A_TIME = 8


def image_convolution(images: Tensor, weight: Tensor, *settings: Any) -> Tensor:
    """`conv2d`, with its arguments in order, as `nn.Conv2d` passes them."""
    if len(settings) != 5 or weight.requires_grad or (settings[0] is not None and settings[0].requires_grad):
        return functional.conv2d(images, weight, *settings)
    bias, stride, padding, dilation, groups = settings
    thin = weight.shape[1] <= _MOST_CHANNELS and groups == 1 and not isinstance(padding, str)
    if thin and len(weight) >= _FEWEST_FILTERS and images.requires_grad and images.is_cpu:
        return _FoldedGradient.apply(images, weight, bias, stride, padding, dilation)
    features = functional.conv2d(images, weight, *settings)
    # After this many filters the next layer is lowered anyway, and a float32 map would slow each skip that it joins.
    return features.bfloat16() if thin and len(weight) >= _FEWEST_LOWERED else features


class _FoldedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.sides, ctx.geometry = images.shape[2:], geometry
        parts = (functional.conv2d(part, weight, bias, *geometry) for part in images.split(_IMAGES_AT_A_TIME))
        return torch.cat([part.bfloat16() for part in parts])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = ctx.saved_tensors
        stride, padding, dilation = ctx.geometry
        spread = weight.flatten(1).T[:, :, None, None]
        parts = (functional.conv2d(part.to(weight.dtype), spread) for part in gradient.split(_IMAGES_AT_A_TIME))
        patches = torch.cat([part.flatten(2) for part in parts])
        return functional.fold(patches, ctx.sides, weight.shape[2:], dilation, padding, stride), *[None] * 5
