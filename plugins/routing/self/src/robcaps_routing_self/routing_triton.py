# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
# ruff: noqa: ANN001, ANN202
"""Self-routing's logits, softmax, scaling of the poses and sum of the couplings as one Triton kernel.

The kernels read the router as (parents, size, children) and its bias as (parents, children), so that children
are adjacent in every tensor.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from robcaps_capsules.coupling_triton import (
    child_blocks,
    dot_with_poses,
    fits,
    launch,
    locate_tile,
    softmax_over_parents,
    store_poses_gradient,
    store_scaled_poses,
)


@triton.jit
def _self_forward(
    poses,
    activations,
    router,
    bias,
    scaled,
    received_by_block,
    PARENTS: tl.constexpr,
    SIZE: tl.constexpr,
    CHILDREN: tl.constexpr,
    PARENT_BLOCK: tl.constexpr,
    CHILD_BLOCK: tl.constexpr,
):
    sample, parent, child, child_mask, pair_mask, own, pair = locate_tile(
        PARENTS, SIZE, CHILDREN, PARENT_BLOCK, CHILD_BLOCK
    )
    pose = poses + own

    logits = dot_with_poses(router + parent * SIZE * CHILDREN + child, pose, pair_mask, SIZE, CHILDREN)
    logits += tl.load(bias + parent * CHILDREN + child, pair_mask, 0.0).to(tl.float32)
    activation = tl.load(activations + sample * CHILDREN + child, child_mask, 0.0).to(tl.float32)
    couplings = softmax_over_parents(logits, parent < PARENTS) * activation
    store_scaled_poses(scaled + pair, couplings, pose, pair_mask, SIZE, CHILDREN)
    block = sample * tl.num_programs(1) + tl.program_id(1)
    tl.store(received_by_block + block * PARENTS + parent, tl.sum(couplings, 1)[:, None], parent < PARENTS)


@triton.jit
def _self_backward(
    poses,
    activations,
    router,
    bias,
    scaled_gradient,
    received_gradient,
    poses_gradient,
    activations_gradient,
    kept_logits_gradient,
    PARENTS: tl.constexpr,
    SIZE: tl.constexpr,
    CHILDREN: tl.constexpr,
    PARENT_BLOCK: tl.constexpr,
    CHILD_BLOCK: tl.constexpr,
):
    sample, parent, child, child_mask, pair_mask, own, pair = locate_tile(
        PARENTS, SIZE, CHILDREN, PARENT_BLOCK, CHILD_BLOCK
    )
    pair_row = parent * tl.num_programs(0) + sample
    incoming = scaled_gradient + pair
    routes = router + parent * SIZE * CHILDREN + child

    logits = dot_with_poses(routes, poses + own, pair_mask, SIZE, CHILDREN)
    logits += tl.load(bias + parent * CHILDREN + child, pair_mask, 0.0).to(tl.float32)
    shares = softmax_over_parents(logits, parent < PARENTS)
    couplings = shares * tl.load(activations + sample * CHILDREN + child, child_mask, 0.0).to(tl.float32)

    couplings_gradient = dot_with_poses(incoming, poses + own, pair_mask, SIZE, CHILDREN)
    couplings_gradient += tl.load(received_gradient + sample * PARENTS + parent, parent < PARENTS, 0.0).to(tl.float32)
    activation_gradient = tl.sum(shares * couplings_gradient, 0)[None, :]
    logits_gradient = couplings * (couplings_gradient - activation_gradient)
    tl.store(activations_gradient + sample * CHILDREN + child, activation_gradient, child_mask)
    store_poses_gradient(
        poses_gradient + own, incoming, couplings, routes, logits_gradient, pair_mask, child_mask, SIZE, CHILDREN
    )
    if kept_logits_gradient is not None:
        tl.store(kept_logits_gradient + pair_row * CHILDREN + child, logits_gradient, pair_mask)


def covers(poses: Tensor, activations: Tensor, router: Tensor, bias: Tensor) -> bool:
    count, size, children = poses.shape
    parents = router.shape[1]
    shapes = ((count, children), (children, parents, size), (children, parents))
    return (activations.shape, router.shape, bias.shape) == shapes and fits(parents, poses)


def forward(poses: Tensor, activations: Tensor, router: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    children, parents = bias.shape
    scaled = poses.new_empty(parents, *poses.shape)
    # Each block of children has a sum of its own: atomics would add them in a different order on each run.
    received = poses.new_empty(len(poses), child_blocks(parents, children), parents, dtype=torch.float32)
    launch(_self_forward, parents, *_children_last(poses, activations, router, bias), scaled, received)
    return scaled, received.sum(1)


def backward(
    scaled_gradient: Tensor,
    received_gradient: Tensor,
    poses: Tensor,
    activations: Tensor,
    router: Tensor,
    bias: Tensor,
    wanted: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    parents = bias.shape[1]
    poses_gradient, activations_gradient = poses.new_empty(poses.shape), activations.new_empty(activations.shape)
    trains_router = any(wanted[2:])
    logits_gradient = poses.new_empty(parents, *activations.shape, dtype=torch.float32) if trains_router else None
    launch(
        _self_backward,
        parents,
        *_children_last(poses, activations, router, bias),
        scaled_gradient.contiguous(),
        received_gradient.contiguous(),
        poses_gradient,
        activations_gradient,
        logits_gradient,
    )
    if logits_gradient is None:
        return poses_gradient, activations_gradient, None, None
    router_gradient = torch.einsum("jni,ndi->ijd", logits_gradient, poses.float())
    return poses_gradient, activations_gradient, router_gradient, logits_gradient.sum(1).T


def _children_last(
    poses: Tensor, activations: Tensor, router: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return poses.contiguous(), activations.contiguous(), router.permute(1, 2, 0).contiguous(), bias.T.contiguous()
