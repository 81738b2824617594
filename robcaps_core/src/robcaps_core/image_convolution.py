"""Convolutions of the image itself under frozen weights. Libraries are slow on its one or three channels.

A CPU's library vectorises the input gradient over those channels, and a GPU's matrix units want eight.
Each form here is the same sum, arranged to fill them.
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
    """`conv2d` as the first layer of a bfloat16 search, which must not round the pixels.

    Its arguments are in order, as `nn.Conv2d` passes them.
    """
    if not _is_thin_and_frozen(weight, *settings):
        return functional.conv2d(images, weight, *settings)
    bias, stride, padding, dilation, _ = settings
    if len(weight) >= _FEWEST_FILTERS and images.requires_grad and images.is_cpu:
        return _FoldedGradient.apply(images, weight, bias, stride, padding, dilation)
    if len(weight) >= _FEWEST_LOWERED and images.is_cuda and _has_unpadded_tap(weight, padding, dilation):
        return split_convolution(images, weight, bias, stride, padding)
    features = float32_convolution(images, weight, *settings)
    # After this many filters the next layer is lowered anyway, and a float32 map would slow each skip that it joins.
    return features.bfloat16() if len(weight) >= _FEWEST_LOWERED else features


def float32_convolution(images: Tensor, weight: Tensor, *settings: Any) -> Tensor:
    """`conv2d`, with a faster input gradient on a CPU where the layer is thin."""
    if images.requires_grad and images.is_cpu and images.dim() == 4 and _is_thin_and_frozen(weight, *settings):
        bias, stride, padding, dilation, _ = settings
        block = 4 if weight.shape[1] == 1 else 2
        is_tiled = not any(side % block for side in images.shape[2:]) and _pair(stride) == (1, 1)
        if is_tiled and _has_unpadded_tap(weight, padding, dilation):
            return _BlockGradient.apply(images, weight, bias, _pair(padding), block)
    return functional.conv2d(images, weight, *settings)


def _is_thin_and_frozen(weight: Tensor, *settings: Any) -> bool:
    if weight.shape[1] > _MOST_CHANNELS or len(settings) != 5 or weight.requires_grad:
        return False
    bias, _, padding, _, groups = settings
    return groups == 1 and not isinstance(padding, str) and (bias is None or not bias.requires_grad)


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


class _BlockGradient(torch.autograd.Function):
    """The gradient as a strided convolution, with one output channel for each pixel of a block."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, padding: Any, block: int) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.padding, ctx.block = padding, block
        return functional.conv2d(images, weight, bias, 1, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), block = ctx.saved_tensors, ctx.block
        height, width = (side + block - 1 for side in weight.shape[2:])
        # Each window of the padded kernel is that kernel, moved to one pixel of the block.
        windows = functional.pad(weight, [block - 1] * 4).unfold(2, height, 1).unfold(3, width, 1)
        kernel = windows.flip(4, 5).permute(1, 2, 3, 0, 4, 5).flatten(0, 2)
        padding = [side - 1 - pad for side, pad in zip(weight.shape[2:], ctx.padding, strict=True)]
        blocks = functional.conv2d(gradient, kernel, None, block, padding)
        return functional.pixel_shuffle(blocks, block).contiguous(), *[None] * 4


class _FoldedGradient(torch.autograd.Function):
    """The gradient as a 1×1 convolution and a fold, with a map in bfloat16.

    It takes a few images at a time, since allocating the float32 map whole costs more than computing it.
    """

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
