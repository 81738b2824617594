"""Scaling each capsule by a function of its squared length, on capsules laid out as (..., size, types).

Squash, unit votes and layer norm all have this form. The backward pass reuses the scales.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from robcaps_capsules.dtypes import widened
from robcaps_capsules.products import sum_of_products
from robcaps_core.kernel_dispatch import backward_may_fuse, plain_on_cpu

# From squared lengths to the scales, and to a function that gives twice their derivative.
Profile = Callable[[Tensor], tuple[Tensor, Callable[[], Tensor]]]

_SMALLEST_COMPONENT = 2**16


def rescaled(capsules: Tensor, profile: Profile, residual: Tensor | None = None) -> Tensor:
    """`capsules * scale + residual`."""
    if torch.is_grad_enabled():
        return _Rescaled.apply(capsules, residual, profile)
    return _scaled(capsules, profile(_squares(capsules))[0].to(capsules.dtype), residual)


def to_length(length: float, epsilon: float) -> Profile:
    """The profile that gives every capsule one length. `epsilon` is added to its squared length."""

    def profile(squares: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
        padded = squares + epsilon
        scale = padded.rsqrt() * length
        return scale, lambda: scale / -padded

    return profile


def gradient_for(capsules: Tensor, gradient: Tensor, profile: Profile) -> Tensor:
    """The gradient of `rescaled`, in operations that autograd can differentiate again."""
    scale, slope = profile(_squares(capsules))
    along = (slope() * _dot(gradient, capsules)).to(capsules.dtype)
    return torch.addcmul(gradient * scale.to(capsules.dtype), capsules, along)


class _Rescaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, capsules: Tensor, residual: Tensor | None, profile: Profile) -> Tensor:
        scale, slope = profile(_squares(capsules))
        scale = scale.to(capsules.dtype)
        ctx.profile = profile
        # Near zero length a slope can exceed float16's range.
        ctx.save_for_backward(capsules, scale, slope().to(_dot_dtype(capsules)))
        return _scaled(capsules, scale, residual)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        capsules, scale, slope = ctx.saved_tensors
        if backward_may_fuse(gradient):
            along = _dot(gradient, capsules).mul_(slope).to(capsules.dtype)
            found = _scaled(gradient, scale, None)
            _scaled(capsules, along, found, out=found)
        else:
            found = gradient_for(capsules, gradient, ctx.profile)
        return found, gradient if ctx.needs_input_grad[1] else None, None


def _scaled(capsules: Tensor, scale: Tensor, added: Tensor | None, out: Tensor | None = None) -> Tensor:
    if not plain_on_cpu(capsules) or scale.numel() < _SMALLEST_COMPONENT:
        return capsules * scale if added is None else torch.addcmul(added, capsules, scale, out=out)
    # Broadcast whole, the CPU's loop would restart at every capsule row. One component at a time, it runs through.
    out, scale = torch.empty_like(capsules) if out is None else out, scale.squeeze(-2)
    for index, (component, result) in enumerate(zip(capsules.unbind(-2), out.unbind(-2), strict=True)):
        if added is None:
            torch.mul(component, scale, out=result)
        else:
            torch.addcmul(added.select(-2, index), component, scale, out=result)
    return out


def _squares(capsules: Tensor) -> Tensor:
    return widened(_dot(capsules, capsules))


def _dot(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype != _dot_dtype(left):
        left, right = left.float(), right.float()
    return sum_of_products(left, right, (*left.shape[:-2], 1, left.shape[-1]))


def _dot_dtype(capsules: Tensor) -> torch.dtype:
    """float16's squares overflow past a length of 256."""
    return torch.float32 if capsules.dtype == torch.float16 else capsules.dtype
