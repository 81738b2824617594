"""Broadcast products summed over one short axis, which a CPU does faster term by term."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_MOST_UNROLLED = 16
_FEWEST_ADJACENT = 16


def sum_of_products(left: Tensor, right: Tensor, shape: Sequence[int]) -> Tensor:
    """`(left * right).sum_to_size(shape)`, for tensors that all have the same number of axes."""
    full = [max(sizes) for sizes in zip(left.shape, right.shape, strict=True)]
    summed = [axis for axis, size in enumerate(shape) if size == 1 and full[axis] > 1]
    unrolls = len(summed) == 1 and full[summed[0]] <= _MOST_UNROLLED and shape[-1] >= _FEWEST_ADJACENT
    if not unrolls or left.device.type != "cpu" or 0 in shape:
        return (left * right).sum_to_size(shape)
    # Each term vectorises along the last axis, and the product is never stored at full size.
    first, *others = zip(*(side.expand(full).split(1, summed[0]) for side in (left, right)), strict=True)
    total = first[0] * first[1]
    for term in others:
        total.addcmul_(*term)
    return total


class SumOfProducts(torch.autograd.Function):
    """`sum_of_products` whose gradients are sums of products too. Autograd's own would store every term's."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, shape: Sequence[int]) -> Tensor:
        ctx.save_for_backward(left, right)
        return sum_of_products(left, right, shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        left, right = ctx.saved_tensors
        return (
            SumOfProducts.apply(gradient, right, left.shape) if ctx.needs_input_grad[0] else None,
            SumOfProducts.apply(gradient, left, right.shape) if ctx.needs_input_grad[1] else None,
            None,
        )
