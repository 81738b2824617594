# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
# ruff: noqa: ANN001, ANN202
"""Agreement, softmax and the scaling of the poses as one Triton kernel, for rules that route by agreement.

Poses are (N, size, children). `expected`, which is W_ijᵀ v_j, and the result are (parents, N, size, children).
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from robcaps_capsules.coupling_triton import (
    dot_with_poses,
    fits,
    launch,
    locate_tile,
    softmax_over_parents,
    store_poses_gradient,
    store_scaled_poses,
)


@triton.jit
def _agreement_forward(
    poses,
    expected,
    scaled,
    PARENTS: tl.constexpr,
    SIZE: tl.constexpr,
    CHILDREN: tl.constexpr,
    PARENT_BLOCK: tl.constexpr,
    CHILD_BLOCK: tl.constexpr,
    LOGIT_SCALE: tl.constexpr,
):
    _, parent, _, _, pair_mask, own, pair = locate_tile(PARENTS, SIZE, CHILDREN, PARENT_BLOCK, CHILD_BLOCK)
    pose = poses + own

    agreement = dot_with_poses(expected + pair, pose, pair_mask, SIZE, CHILDREN)
    couplings = softmax_over_parents(agreement * LOGIT_SCALE, parent < PARENTS)
    store_scaled_poses(scaled + pair, couplings, pose, pair_mask, SIZE, CHILDREN)


@triton.jit
def _agreement_backward(
    poses,
    expected,
    gradient,
    poses_gradient,
    expected_gradient,
    PARENTS: tl.constexpr,
    SIZE: tl.constexpr,
    CHILDREN: tl.constexpr,
    PARENT_BLOCK: tl.constexpr,
    CHILD_BLOCK: tl.constexpr,
    LOGIT_SCALE: tl.constexpr,
):
    _, parent, _, child_mask, pair_mask, own, pair = locate_tile(PARENTS, SIZE, CHILDREN, PARENT_BLOCK, CHILD_BLOCK)

    agreement = dot_with_poses(expected + pair, poses + own, pair_mask, SIZE, CHILDREN)
    couplings = softmax_over_parents(agreement * LOGIT_SCALE, parent < PARENTS)
    couplings_gradient = dot_with_poses(gradient + pair, poses + own, pair_mask, SIZE, CHILDREN)
    logits_gradient = couplings * (couplings_gradient - tl.sum(couplings * couplings_gradient, 0)[None, :])
    agreement_gradient = logits_gradient * LOGIT_SCALE
    store_scaled_poses(expected_gradient + pair, agreement_gradient, poses + own, pair_mask, SIZE, CHILDREN)
    store_poses_gradient(
        poses_gradient + own,
        gradient + pair,
        couplings,
        expected + pair,
        agreement_gradient,
        pair_mask,
        child_mask,
        SIZE,
        CHILDREN,
    )


def covers(expected: Tensor, poses: Tensor) -> bool:
    return expected.shape[1:] == poses.shape and fits(len(expected), poses)


def forward(expected: Tensor, poses: Tensor, logit_scale: float) -> Tensor:
    scaled = poses.new_empty(expected.shape)
    launch(
        _agreement_forward, len(expected), poses.contiguous(), expected.contiguous(), scaled, LOGIT_SCALE=logit_scale
    )
    return scaled


def backward(gradient: Tensor, expected: Tensor, poses: Tensor, logit_scale: float) -> tuple[Tensor, Tensor]:
    poses, expected = poses.contiguous(), expected.contiguous()
    poses_gradient, expected_gradient = torch.empty_like(poses), torch.empty_like(expected)
    tensors = (poses, expected, gradient.contiguous(), poses_gradient, expected_gradient)
    launch(_agreement_backward, len(expected), *tensors, LOGIT_SCALE=logit_scale)
    return expected_gradient, poses_gradient
