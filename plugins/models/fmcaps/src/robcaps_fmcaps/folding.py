"""A frozen pre-activation trunk without the batch norms that open its blocks.

Where a > 0, relu(a x + b) = a relu(x + b / a). The convolution after the norm takes over a. The residual stream
carries x + b / a, which the block before adds as a bias.
"""

from typing import Any

import torch
from torch import Tensor, nn

from robcaps_capsules.twins import frozen, twin_of

# In deviations of the stream. A larger shift would cost a bfloat16 stream its digits.
_LARGEST_SHIFT = 2.0


def without_entry_norms(blocks: list[Any]) -> nn.Sequential:
    """The same function as these `PreActivationBlock`s in sequence."""
    folds = [_scale_and_shift(block.entry) if index else None for index, block in enumerate(blocks)]
    twins = []
    for block, fold, next_fold in zip(blocks, folds, [*folds[1:], None], strict=True):
        twin = twin_of(block)
        bias = block.conv2.weight.new_zeros(block.conv2.out_channels) if next_fold is None else next_fold[1]
        if fold is not None:
            scale, shift = fold
            twin.entry = nn.ReLU()
            twin.conv1 = twin_of(block.conv1, weight=frozen(block.conv1.weight * scale[:, None, None]))
            projects = isinstance(block.shortcut, nn.Conv2d)
            bias = bias - ((block.shortcut.weight.flatten(1) * shift).sum(1) if projects else shift)
        twin.conv2 = twin_of(block.conv2, bias=frozen(bias))
        twins.append(twin)
    return nn.Sequential(*twins)


def _scale_and_shift(entry: Any) -> tuple[Tensor, Tensor] | None:
    """a and b / a, or None if the norm must stay."""
    norm = entry[0]
    if not (norm.bias.abs() < _LARGEST_SHIFT * norm.weight).all():
        return None
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    return scale, norm.bias / scale - norm.running_mean
