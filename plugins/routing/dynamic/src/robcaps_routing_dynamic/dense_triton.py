# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
# ruff: noqa: ANN001, ANN202
"""Agreement, softmax and the scaling of the poses as one Triton kernel, for dynamic routing between two lists.

Poses are (N, size, children). `expected`, which is W_ijᵀ v_j, and the result are (parents, N, size, children).
"""

from collections.abc import Sequence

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
def _dense_forward(
    poses,
    expected,
    scaled,
    PARENTS: tl.constexpr,
    SIZE: tl.constexpr,
    CHILDREN: tl.constexpr,
    PARENT_BLOCK: tl.constexpr,
    CHILD_BLOCK: tl.constexpr,
):
    _, parent, _, child_mask, pair_mask, own, pair = locate_tile(PARENTS, SIZE, CHILDREN, PARENT_BLOCK, CHILD_BLOCK)
    pose = poses + own

    logits = dot_with_poses(expected + pair, pose, pair_mask, child_mask, SIZE, CHILDREN)
    couplings = softmax_over_parents(logits, parent < PARENTS)
    store_scaled_poses(scaled + pair, couplings, pose, pair_mask, child_mask, SIZE, CHILDREN)


@triton.jit
def _dense_backward(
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
):
    _, parent, _, child_mask, pair_mask, own, pair = locate_tile(PARENTS, SIZE, CHILDREN, PARENT_BLOCK, CHILD_BLOCK)

    logits = dot_with_poses(expected + pair, poses + own, pair_mask, child_mask, SIZE, CHILDREN)
    couplings = softmax_over_parents(logits, parent < PARENTS)
    couplings_gradient = dot_with_poses(gradient + pair, poses + own, pair_mask, child_mask, SIZE, CHILDREN)
    logits_gradient = couplings * (couplings_gradient - tl.sum(couplings * couplings_gradient, 0)[None, :])
    store_scaled_poses(expected_gradient + pair, logits_gradient, poses + own, pair_mask, child_mask, SIZE, CHILDREN)
    store_poses_gradient(
        poses_gradient + own,
        gradient + pair,
        couplings,
        expected + pair,
        logits_gradient,
        pair_mask,
        child_mask,
        SIZE,
        CHILDREN,
    )


def covers(expected: Tensor, poses: Tensor) -> bool:
    return expected.shape[1:] == poses.shape and fits(len(expected), poses)


def forward(expected: Tensor, poses: Tensor) -> Tensor:
    scaled = poses.new_empty(expected.shape)
    launch(_dense_forward, len(expected), poses.contiguous(), expected.contiguous(), scaled)
    return scaled


def backward(gradient: Tensor, expected: Tensor, poses: Tensor, wanted: Sequence[bool]) -> tuple[Tensor, Tensor]:
    """Attacks and training both need the two gradients, so `wanted` is not consulted."""
    poses, expected = poses.contiguous(), expected.contiguous()
    poses_gradient, expected_gradient = torch.empty_like(poses), torch.empty_like(expected)
    launch(_dense_backward, len(expected), poses, expected, gradient.contiguous(), poses_gradient, expected_gradient)
    return expected_gradient, poses_gradient
