"""The operator `robcaps::squash`: s ↦ ‖s‖² / (1 + ‖s‖²) · s / ‖s‖, with an optional fused residual."""

from typing import Any

import torch
from torch import Tensor

from robcaps_capsules.rescaling import gradient_for, rescaled
from robcaps_capsules.squash_pytorch import profile
from robcaps_core.kernel_dispatch import backward_may_fuse, kernels_for

KERNELS = "robcaps_capsules.squash_triton"


def squash(poses: Tensor) -> Tensor:
    """Squash along the last axis."""
    return torch.ops.robcaps.squash(poses.unsqueeze(-1), None).squeeze(-1)


def squash_map(features: Tensor, size: int, residual: Tensor | None = None) -> Tensor:
    """Squash a map (N, size × types, H, W), whose types are adjacent, and add `residual` to it."""
    added = None if residual is None else capsules_of(residual, size).to(features.dtype)
    return torch.ops.robcaps.squash(capsules_of(features, size), added).flatten(-2).permute(0, 3, 1, 2)


def capsules_of(features: Tensor, size: int) -> Tensor:
    """View a map as (N, H, W, size, types). In channels-last memory that is contiguous."""
    return features.permute(0, 2, 3, 1).unflatten(-1, (size, -1))


def poses_of(features: Tensor, size: int) -> Tensor:
    """A map's capsules as (N, H × W × types, size), with the capsules adjacent in memory, as routing reads them."""
    return capsules_of(features, size).permute(0, 3, 1, 2, 4).flatten(2).transpose(1, 2)


def _squash(capsules: Tensor, residual: Tensor | None) -> Tensor:
    capsules = capsules.contiguous()
    kernels = kernels_for(KERNELS, capsules) if residual is None else kernels_for(KERNELS, capsules, residual)
    if kernels is None:
        return rescaled(capsules, profile, residual).contiguous()
    return _FusedSquash.apply(capsules, residual, kernels)


class _FusedSquash(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, capsules: Tensor, residual: Tensor | None, kernels: Any) -> Tensor:
        ctx.kernels = kernels
        ctx.save_for_backward(capsules)
        return kernels.forward(capsules, residual)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (capsules,) = ctx.saved_tensors
        fuses = backward_may_fuse(gradient)
        found = ctx.kernels.backward(gradient, capsules) if fuses else gradient_for(capsules, gradient, profile)
        return found, gradient if ctx.needs_input_grad[1] else None, None


torch.library.define("robcaps::squash", "(Tensor capsules, Tensor? residual) -> Tensor")
torch.library.impl("robcaps::squash", "CompositeImplicitAutograd", _squash)
