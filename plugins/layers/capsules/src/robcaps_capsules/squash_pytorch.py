"""Squash in plain PyTorch, on capsules laid out as (..., size, types)."""

import torch
from torch import Tensor

from robcaps_capsules.dtypes import widened
from robcaps_capsules.products import sum_of_products

EPSILON = 1e-7


def forward(capsules: Tensor, residual: Tensor | None) -> Tensor:
    squares = widened(_dot(capsules, capsules))
    scale = (squares + EPSILON).rsqrt_().mul_(squares).div_(squares + 1).to(capsules.dtype)
    return capsules * scale if residual is None else torch.addcmul(residual, capsules, scale)


def backward(gradient: Tensor, capsules: Tensor) -> Tensor:
    """The gradient for `capsules`, in operations that autograd can differentiate again."""
    squares = widened(_dot(capsules, capsules))
    inverse_length, damping = (squares + EPSILON).rsqrt_(), (squares + 1).reciprocal_()
    length, common = squares * inverse_length, inverse_length * damping
    # With scale = length × damping, this is twice its derivative in `squares`.
    slope = common * torch.addcmul(damping * 2, length, inverse_length, value=-1)
    along = (slope * _dot(gradient, capsules)).to(capsules.dtype)
    return (gradient * (length * damping).to(capsules.dtype)).addcmul_(capsules, along)


def _dot(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype == torch.float16:  # its squares overflow past a length of 256
        return _dot(left.float(), right.float())
    return sum_of_products(left, right, (*left.shape[:-2], 1, left.shape[-1]))
