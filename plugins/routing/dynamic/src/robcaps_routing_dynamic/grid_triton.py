# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
# ruff: noqa: ANN001, ANN202
"""Agreement, softmax and the pooling of the patches as one Triton kernel, for routing between two maps.

A program owns one group of positions that share a softmax. It visits them twice: for the normaliser, then for
the result. In memory, patches are (groups, positions, features, children), and `expected` and the pooled patches
are (parents, groups, positions, features), as the matrix products on either side leave and take them.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_MOST_TYPES = 32
_MOST_FEATURES = 128
_SHORTEST_DOT_SIDE = 16


@triton.jit
def _locate(
    POSITIONS: tl.constexpr,
    PARENTS: tl.constexpr,
    CHILDREN: tl.constexpr,
    FEATURES: tl.constexpr,
    TYPE_BLOCK: tl.constexpr,
    FEATURE_BLOCK: tl.constexpr,
):
    """Offsets and masks, at the group's first position, of a (parents, features) and a (features, children) tile."""
    group = tl.program_id(0).to(tl.int64)
    kind = tl.arange(0, TYPE_BLOCK)
    feature = tl.arange(0, FEATURE_BLOCK)
    row = kind.to(tl.int64)[:, None] * tl.num_programs(0) + group
    parent_tile = row * POSITIONS * FEATURES + feature[None, :]
    parent_mask = (kind[:, None] < PARENTS) & (feature[None, :] < FEATURES)
    patch_tile = (group * POSITIONS * FEATURES + feature[:, None]) * CHILDREN + kind[None, :]
    patch_mask = (feature[:, None] < FEATURES) & (kind[None, :] < CHILDREN)
    return parent_tile, parent_mask, patch_tile, patch_mask


@triton.jit
def _product(left, right):
    return tl.dot(left, right, input_precision="ieee")


@triton.jit
def _logits(sought, patch, PARENTS: tl.constexpr, TYPE_BLOCK: tl.constexpr):
    is_parent = tl.arange(0, TYPE_BLOCK)[:, None] < PARENTS
    return tl.where(is_parent, _product(sought, patch), float("-inf"))


@triton.jit
def _raise_peak(peak, logits):
    """One step of a running softmax: each child's new peak, the factor for its earlier sums, and the new weights."""
    raised = tl.maximum(peak, tl.max(logits, 0))
    return raised, tl.exp(peak - raised), tl.exp(logits - raised[None, :])


@triton.jit
def _grid_forward(
    expected,
    patches,
    pooled,
    POSITIONS: tl.constexpr,
    PARENTS: tl.constexpr,
    CHILDREN: tl.constexpr,
    FEATURES: tl.constexpr,
    TYPE_BLOCK: tl.constexpr,
    FEATURE_BLOCK: tl.constexpr,
    OPERAND: tl.constexpr,
):
    parent_tile, parent_mask, patch_tile, patch_mask = _locate(
        POSITIONS, PARENTS, CHILDREN, FEATURES, TYPE_BLOCK, FEATURE_BLOCK
    )
    peak = tl.full([TYPE_BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([TYPE_BLOCK], tl.float32)
    for position in range(POSITIONS):
        step = position * FEATURES
        sought = tl.load(expected + step + parent_tile, parent_mask, 0.0).to(OPERAND)
        patch = tl.load(patches + step * CHILDREN + patch_tile, patch_mask, 0.0).to(OPERAND)
        peak, decay, weights = _raise_peak(peak, _logits(sought, patch, PARENTS, TYPE_BLOCK))
        total = total * decay + tl.sum(weights, 0)

    for position in range(POSITIONS):
        step = position * FEATURES
        sought = tl.load(expected + step + parent_tile, parent_mask, 0.0).to(OPERAND)
        patch = tl.load(patches + step * CHILDREN + patch_tile, patch_mask, 0.0).to(OPERAND)
        couplings = tl.exp(_logits(sought, patch, PARENTS, TYPE_BLOCK) - peak[None, :]) / total[None, :]
        result = _product(couplings.to(OPERAND), tl.trans(patch))
        tl.store(pooled + step + parent_tile, result, parent_mask)


@triton.jit
def _grid_backward(
    expected,
    patches,
    gradient,
    expected_gradient,
    patches_gradient,
    POSITIONS: tl.constexpr,
    PARENTS: tl.constexpr,
    CHILDREN: tl.constexpr,
    FEATURES: tl.constexpr,
    TYPE_BLOCK: tl.constexpr,
    FEATURE_BLOCK: tl.constexpr,
    OPERAND: tl.constexpr,
):
    parent_tile, parent_mask, patch_tile, patch_mask = _locate(
        POSITIONS, PARENTS, CHILDREN, FEATURES, TYPE_BLOCK, FEATURE_BLOCK
    )
    peak = tl.full([TYPE_BLOCK], float("-inf"), tl.float32)
    total = tl.zeros([TYPE_BLOCK], tl.float32)
    total_gradient = tl.zeros([TYPE_BLOCK], tl.float32)
    for position in range(POSITIONS):
        step = position * FEATURES
        sought = tl.load(expected + step + parent_tile, parent_mask, 0.0).to(OPERAND)
        patch = tl.load(patches + step * CHILDREN + patch_tile, patch_mask, 0.0).to(OPERAND)
        incoming = tl.load(gradient + step + parent_tile, parent_mask, 0.0).to(OPERAND)
        peak, decay, weights = _raise_peak(peak, _logits(sought, patch, PARENTS, TYPE_BLOCK))
        couplings_gradient = _product(incoming, patch)
        total = total * decay + tl.sum(weights, 0)
        total_gradient = total_gradient * decay + tl.sum(weights * couplings_gradient, 0)
    mean_gradient = total_gradient / total

    for position in range(POSITIONS):
        step = position * FEATURES
        sought = tl.load(expected + step + parent_tile, parent_mask, 0.0).to(OPERAND)
        patch = tl.load(patches + step * CHILDREN + patch_tile, patch_mask, 0.0).to(OPERAND)
        incoming = tl.load(gradient + step + parent_tile, parent_mask, 0.0).to(OPERAND)
        couplings = tl.exp(_logits(sought, patch, PARENTS, TYPE_BLOCK) - peak[None, :]) / total[None, :]
        couplings_gradient = _product(incoming, patch)
        logits_gradient = (couplings * (couplings_gradient - mean_gradient[None, :])).to(OPERAND)
        sought_gradient = _product(logits_gradient, tl.trans(patch))
        tl.store(expected_gradient + step + parent_tile, sought_gradient, parent_mask)
        patch_gradient = _product(tl.trans(incoming), couplings.to(OPERAND))
        patch_gradient += _product(tl.trans(sought), logits_gradient)
        tl.store(patches_gradient + step * CHILDREN + patch_tile, patch_gradient, patch_mask)


def covers(expected: Tensor, patches: Tensor) -> bool:
    groups, positions, children, features = patches.shape
    parents = expected.shape[2]
    return (
        expected.shape == (groups, positions, parents, features)
        and max(parents, children) <= _MOST_TYPES
        and features <= _MOST_FEATURES
        # Offsets within one group's patches are 32-bit.
        and positions * children * features < 2**31
    )


def forward(expected: Tensor, patches: Tensor) -> Tensor:
    expected, patches = _parents_first(expected), _children_last(patches)
    pooled = patches.new_empty(expected.shape)
    _launch(_grid_forward, expected, patches, pooled)
    return pooled.movedim(0, 2)


def backward(gradient: Tensor, expected: Tensor, patches: Tensor, wanted: Sequence[bool]) -> tuple[Tensor, Tensor]:
    """Attacks and training both need the two gradients, so `wanted` is not consulted."""
    expected, patches = _parents_first(expected), _children_last(patches)
    expected_gradient, patches_gradient = torch.empty_like(expected), torch.empty_like(patches)
    _launch(_grid_backward, expected, patches, _parents_first(gradient), expected_gradient, patches_gradient)
    return expected_gradient.movedim(0, 2), patches_gradient.transpose(2, 3)


def _parents_first(vectors: Tensor) -> Tensor:
    return vectors.movedim(2, 0).contiguous()


def _children_last(patches: Tensor) -> Tensor:
    return patches.transpose(2, 3).contiguous()


def _launch(kernel: Any, expected: Tensor, patches: Tensor, *others: Tensor) -> None:
    groups, positions, features, children = patches.shape
    parents = len(expected)
    with torch.cuda.device_of(patches):
        kernel[(groups,)](
            expected,
            patches,
            *others,
            POSITIONS=positions,
            PARENTS=parents,
            CHILDREN=children,
            FEATURES=features,
            TYPE_BLOCK=max(_SHORTEST_DOT_SIDE, triton.next_power_of_2(max(parents, children))),
            FEATURE_BLOCK=max(_SHORTEST_DOT_SIDE, triton.next_power_of_2(features)),
            OPERAND=_operand_type(patches.dtype),
            num_warps=8 if patches.dtype == torch.float32 else 4,  # with fewer, float32 spills registers
            num_stages=1,
        )


def _operand_type(dtype: torch.dtype) -> tl.dtype:
    if dtype == torch.bfloat16 and not triton.knobs.runtime.interpret:  # the interpreter cannot multiply it
        return tl.bfloat16
    return tl.float16 if dtype == torch.float16 else tl.float32
