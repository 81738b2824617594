"""Squash in plain PyTorch, on capsules laid out as (..., size, types)."""

import torch
from torch import Tensor

from robcaps_capsules.dtypes import widened

EPSILON = 1e-7
_LONGEST_UNROLLED = 8


def forward(capsules: Tensor, residual: Tensor | None) -> Tensor:
    squares = widened(_dot(capsules, capsules))
    scale = (squares * (squares + EPSILON).rsqrt() / (squares + 1)).to(capsules.dtype)
    return capsules * scale if residual is None else torch.addcmul(residual, capsules, scale)


def backward(gradient: Tensor, capsules: Tensor) -> Tensor:
    """The gradient for `capsules`, in operations that autograd can differentiate again."""
    squares = widened(_dot(capsules, capsules))
    inverse_length, damping = (squares + EPSILON).rsqrt(), (squares + 1).reciprocal()
    length, common = squares * inverse_length, inverse_length * damping
    # With scale = length × damping, this is twice its derivative in `squares`.
    slope = common * torch.addcmul(damping * 2, length, inverse_length, value=-1)
    along = slope.to(capsules.dtype) * _dot(gradient, capsules)
    return (gradient * (length * damping).to(capsules.dtype)).addcmul_(capsules, along)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    size, types = left.shape[-2:]
    if size > _LONGEST_UNROLLED or types == 1 or left.device.type != "cpu":
        return (left * right).sum(-2, keepdim=True)
    # Row by row this vectorises over the types, and stores no product of full size.
    (first_left, first_right), *rows = zip(left.split(1, -2), right.split(1, -2), strict=True)
    total = first_left * first_right
    for row_left, row_right in rows:
        total.addcmul_(row_left, row_right)
    return total
