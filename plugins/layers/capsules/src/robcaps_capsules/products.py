"""Broadcast products summed over one short axis, which a CPU does faster term by term."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from robcaps_core.kernel_dispatch import plain_on_cpu

_FEWEST_ADJACENT = 16
# A smaller term does not repay its own call. Torch's `sum` is slow on 16-bit floats, so theirs repay it sooner.
_SMALLEST_TERM, _SMALLEST_16_BIT_TERM = 2**16, 2**12


def sum_of_products(left: Tensor, right: Tensor, shape: Sequence[int], onto: Tensor | None = None) -> Tensor:
    """`(left * right).sum_to_size(shape)`, for tensors with as many axes, added to `onto` in place."""
    if _terms_pay(shape, left):
        summed = [axis for axis, size in enumerate(shape) if size == 1 and left.shape[axis] * right.shape[axis] > 1]
        if not summed and onto is not None:
            return onto.addcmul_(left, right)
        if len(summed) == 1 and left.shape[summed[0]] == right.shape[summed[0]]:
            return _term_by_term(left, right, summed[0], onto)
    total = (left * right).sum_to_size(shape)
    return total if onto is None else onto.add_(total)


def _terms_pay(shape: Sequence[int], like: Tensor) -> bool:
    """Whether slices of this shape are worth a call each."""
    smallest = _SMALLEST_16_BIT_TERM if like.itemsize == 2 else _SMALLEST_TERM
    return plain_on_cpu(like) and shape[-1] >= _FEWEST_ADJACENT and math.prod(shape) >= smallest


def _term_by_term(left: Tensor, right: Tensor, axis: int, onto: Tensor | None) -> Tensor:
    """Each term vectorises along the last axis, and the product is never stored at full size."""
    terms = zip(left.unbind(axis), right.unbind(axis), strict=True)
    total = torch.mul(*next(terms)) if onto is None else onto.squeeze(axis)
    for term in terms:
        total.addcmul_(*term)
    return total.unsqueeze(axis)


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
