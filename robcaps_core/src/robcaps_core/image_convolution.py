"""A model's first convolution during a bfloat16 search, which must not round the pixels.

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
_ALIGNED_CHANNELS = 8


def image_convolution(images: Tensor, weight: Tensor, *settings: Any) -> Tensor:
    """`conv2d`, with its arguments in order, as `nn.Conv2d` passes them."""
    if len(settings) != 5 or weight.requires_grad or (settings[0] is not None and settings[0].requires_grad):
        return functional.conv2d(images, weight, *settings)
    bias, stride, padding, dilation, groups = settings
    thin = weight.shape[1] <= _MOST_CHANNELS and groups == 1 and not isinstance(padding, str)
    if thin and len(weight) >= _FEWEST_FILTERS and images.requires_grad and images.is_cpu:
        return _FoldedGradient.apply(images, weight, bias, stride, padding, dilation)
    if thin and len(weight) >= _FEWEST_LOWERED and images.is_cuda and _has_unpadded_tap(weight, padding, dilation):
        return split_convolution(images, weight, bias, stride, padding)
    features = functional.conv2d(images, weight, *settings)
    # After this many filters the next layer is lowered anyway, and a float32 map would slow each skip that it joins.
    return features.bfloat16() if thin and len(weight) >= _FEWEST_LOWERED else features


def split_convolution(images: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any) -> Tensor:
    """In bfloat16, of each pixel as its rounding plus the remainder, which together keep 16 bits.

    A channel of ones carries the bias. A GPU then writes the map once, in bfloat16, from its matrix units.
    """
    rounded = images.bfloat16()
    remainder = (images - rounded).detach().bfloat16()
    count, channels, height, width = images.shape
    spare = _ALIGNED_CHANNELS - 2 * channels % _ALIGNED_CHANNELS
    parts = (rounded, remainder, rounded.new_ones(1).expand(count, spare, height, width))
    inputs = torch.cat([part.permute(0, 2, 3, 1) for part in parts], 3).permute(0, 3, 1, 2)
    kernel = torch.cat([weight, weight, weight.new_zeros(len(weight), spare, *weight.shape[2:])], 1)
    if bias is not None:
        row, column = _pair(padding)
        kernel[:, -1, row, column] = bias
    return functional.conv2d(
        inputs, kernel.to(torch.bfloat16, memory_format=torch.channels_last), None, stride, padding
    )


def _has_unpadded_tap(weight: Tensor, padding: Any, dilation: Any) -> bool:
    """Whether the kernel's entry at `padding` always lies on the image."""
    fits = all(2 * pad < side for pad, side in zip(_pair(padding), weight.shape[2:], strict=True))
    return fits and _pair(dilation) == (1, 1)


def _pair(setting: Any) -> tuple[int, ...]:
    return (setting, setting) if isinstance(setting, int) else tuple(setting) * (2 // len(setting))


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
