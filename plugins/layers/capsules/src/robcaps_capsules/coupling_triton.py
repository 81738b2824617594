# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
# ruff: noqa: ANN001, ANN201
"""Parts of the Triton kernels that couple children to parents, for rules with one matrix for each pair.

A program owns one sample, a block of children and every parent, so a softmax over parents never leaves it.
Tiles are (parents, children). Poses are (N, size, children), and scaled poses (parents, N, size, children).
Each parent loads the pose for itself, which the cache serves sooner than threads could hand it to each other.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 1024  # for each warp
_NARROWEST_CHILD_BLOCK, _WIDEST_CHILD_BLOCK = 32, 256
_UNROLLED = tl.constexpr(4)
_MOST_PARENTS = 256
_MOST_CHILD_BLOCKS = 65_535  # CUDA's limit on a grid's second axis.


@triton.jit
def locate_tile(
    PARENTS: tl.constexpr,
    SIZE: tl.constexpr,
    CHILDREN: tl.constexpr,
    PARENT_BLOCK: tl.constexpr,
    CHILD_BLOCK: tl.constexpr,
):
    """This program's sample, parents (a column) and children (a row), its masks, and its pose and pair offsets."""
    sample = tl.program_id(0).to(tl.int64)
    parent = tl.arange(0, PARENT_BLOCK).to(tl.int64)[:, None]
    child = tl.program_id(1) * CHILD_BLOCK + tl.arange(0, CHILD_BLOCK)[None, :]
    child_mask = child < CHILDREN
    own = sample * SIZE * CHILDREN + child
    pair = (parent * tl.num_programs(0) + sample) * SIZE * CHILDREN + child
    return sample, parent, child, child_mask, (parent < PARENTS) & child_mask, own, pair


@triton.jit
def dot_with_poses(vectors, poses, pair_mask, SIZE: tl.constexpr, CHILDREN: tl.constexpr):
    """For each pair, its vector's product with the child's pose. Both pointers are at the first component."""
    total = tl.zeros(pair_mask.shape, tl.float32)
    for component in tl.range(SIZE, loop_unroll_factor=_UNROLLED):
        pose = tl.load(poses + component * CHILDREN, pair_mask, 0.0).to(tl.float32)
        total += tl.load(vectors + component * CHILDREN, pair_mask, 0.0).to(tl.float32) * pose
    return total


@triton.jit
def softmax_over_parents(logits, parent_mask):
    logits = tl.where(parent_mask, logits, float("-inf"))
    weights = tl.exp(logits - tl.max(logits, 0)[None, :])
    return weights / tl.sum(weights, 0)[None, :]


@triton.jit
def store_scaled_poses(scaled, factors, poses, pair_mask, SIZE: tl.constexpr, CHILDREN: tl.constexpr):
    for component in tl.range(SIZE, loop_unroll_factor=_UNROLLED):
        pose = tl.load(poses + component * CHILDREN, pair_mask, 0.0).to(tl.float32)
        tl.store(scaled + component * CHILDREN, factors * pose, pair_mask)


@triton.jit
def store_poses_gradient(
    poses_gradient,
    scaled_gradient,
    couplings,
    vectors,
    logits_gradient,
    pair_mask,
    child_mask,
    SIZE: tl.constexpr,
    CHILDREN: tl.constexpr,
):
    """A pose acts twice: scaled by the couplings, and on the logits through its product with `vectors`."""
    for component in tl.range(SIZE, loop_unroll_factor=_UNROLLED):
        step = component * CHILDREN
        total = couplings * tl.load(scaled_gradient + step, pair_mask, 0.0).to(tl.float32)
        total += logits_gradient * tl.load(vectors + step, pair_mask, 0.0).to(tl.float32)
        tl.store(poses_gradient + step, tl.sum(total, 0)[None, :], child_mask)


def fits(parents: int, poses: Tensor) -> bool:
    _, size, children = poses.shape
    # Offsets within one sample's poses are 32-bit.
    return (
        parents <= _MOST_PARENTS and child_blocks(parents, children) <= _MOST_CHILD_BLOCKS and size * children < 2**31
    )


def child_blocks(parents: int, children: int) -> int:
    return triton.cdiv(children, _block_sizes(parents)[1])


def launch(kernel: Any, parents: int, poses: Tensor, *others: Tensor | None, **constants: float) -> None:
    """Run `kernel(poses, *others)`, whose tensors are all contiguous, on every tile."""
    count, size, children = poses.shape
    parent_block, child_block = _block_sizes(parents)
    with torch.cuda.device_of(poses):
        kernel[count, child_blocks(parents, children)](
            poses,
            *others,
            PARENTS=parents,
            SIZE=size,
            CHILDREN=children,
            PARENT_BLOCK=parent_block,
            CHILD_BLOCK=child_block,
            **constants,
            num_warps=max(1, parent_block * child_block // _TILE),
        )


def _block_sizes(parents: int) -> tuple[int, int]:
    parent_block = triton.next_power_of_2(parents)
    return parent_block, max(_NARROWEST_CHILD_BLOCK, min(_WIDEST_CHILD_BLOCK, _TILE // parent_block))
