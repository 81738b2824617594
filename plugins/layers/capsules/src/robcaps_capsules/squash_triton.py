# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
# ruff: noqa: ANN001, ANN202
"""Squash as Triton kernels, on capsules laid out as (..., size, types). Each program owns a block of capsules."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from robcaps_capsules import squash_pytorch

_EPSILON = tl.constexpr(squash_pytorch.EPSILON)
_TILE = 1024


@triton.jit
def _locate(rows, SIZE: tl.constexpr, TYPES: tl.constexpr, SIZE_BLOCK: tl.constexpr, BLOCK: tl.constexpr):
    """Offsets and mask of a (capsules, size) tile."""
    capsule = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    component = tl.arange(0, SIZE_BLOCK)[None, :]
    row = capsule // TYPES
    return (row * SIZE + component) * TYPES + capsule % TYPES, (row < rows) & (component < SIZE)


# `rows` follows the batch, which shrinks during an attack. Specialising on it would compile again.
@triton.jit(do_not_specialize=["rows"])
def _squash_forward(
    capsules,
    residual,
    squashed,
    rows,
    SIZE: tl.constexpr,
    TYPES: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
):
    offsets, mask = _locate(rows, SIZE, TYPES, SIZE_BLOCK, BLOCK)
    values = tl.load(capsules + offsets, mask, 0.0).to(tl.float32)
    squares = tl.sum(values * values, 1)[:, None]
    result = values * (squares / tl.sqrt(squares + _EPSILON) / (squares + 1))
    if residual is not None:
        result += tl.load(residual + offsets, mask, 0.0).to(tl.float32)
    tl.store(squashed + offsets, result, mask)


@triton.jit(do_not_specialize=["rows"])
def _squash_backward(
    gradient,
    capsules,
    capsules_gradient,
    rows,
    SIZE: tl.constexpr,
    TYPES: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
    BLOCK: tl.constexpr,
):
    offsets, mask = _locate(rows, SIZE, TYPES, SIZE_BLOCK, BLOCK)
    values = tl.load(capsules + offsets, mask, 0.0).to(tl.float32)
    incoming = tl.load(gradient + offsets, mask, 0.0).to(tl.float32)
    squares = tl.sum(values * values, 1)[:, None]
    inverse_length = 1 / tl.sqrt(squares + _EPSILON)
    damping = 1 / (squares + 1)
    length = squares * inverse_length
    # With scale = length × damping, this is twice its derivative in `squares`.
    slope = inverse_length * damping * (2 * damping - length * inverse_length)
    along = slope * tl.sum(incoming * values, 1)[:, None]
    tl.store(capsules_gradient + offsets, incoming * (length * damping) + values * along, mask)


def covers(capsules: Tensor, residual: Tensor | None = None) -> bool:
    return capsules.shape[-2] <= _TILE and (residual is None or residual.shape == capsules.shape)


def forward(capsules: Tensor, residual: Tensor | None) -> Tensor:
    return _launch(_squash_forward, capsules, residual)


def backward(gradient: Tensor, capsules: Tensor) -> Tensor:
    return _launch(_squash_backward, gradient, capsules)


def _launch(kernel: Any, first: Tensor, second: Tensor | None) -> Tensor:
    size, types = first.shape[-2:]
    size_block = triton.next_power_of_2(size)
    capsules, block = first.numel() // size, _TILE // size_block
    result = first.new_empty(first.shape)
    with torch.cuda.device_of(first):
        kernel[(triton.cdiv(capsules, block),)](
            first.contiguous(),
            None if second is None else second.contiguous(),
            result,
            capsules // types,
            SIZE=size,
            TYPES=types,
            SIZE_BLOCK=size_block,
            BLOCK=block,
        )
    return result
