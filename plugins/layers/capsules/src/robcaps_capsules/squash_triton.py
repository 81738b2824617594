# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
# ruff: noqa: ANN001, ANN202
"""Squash as Triton kernels, on capsules laid out as (rows, size, types). Each program owns a block of capsules.

A tile is (rows, components, types). Where types fill a wide load, it has one component and the program loops over
them, so a length never leaves its thread. The second loop reads them again, from the cache.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from robcaps_capsules import squash_pytorch

_EPSILON = tl.constexpr(squash_pytorch.EPSILON)
_TILE = 1024
_FEWEST_ADJACENT_TYPES = 8
_UNROLLED = tl.constexpr(8)


@triton.jit
def _locate(
    rows,
    SIZE: tl.constexpr,
    TYPES: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
    TYPE_BLOCK: tl.constexpr,
):
    """Offsets and mask of this program's first tile."""
    row = tl.program_id(0).to(tl.int64) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)[:, None, None]
    component = tl.arange(0, SIZE_BLOCK)[None, :, None]
    kind = tl.program_id(1) * TYPE_BLOCK + tl.arange(0, TYPE_BLOCK)[None, None, :]
    return (row * SIZE + component) * TYPES + kind, (row < rows) & (component < SIZE) & (kind < TYPES)


# `rows` follows the batch, which shrinks during an attack. Specialising on it would compile again.
@triton.jit(do_not_specialize=["rows"])
def _squash_forward(
    capsules,
    residual,
    squashed,
    rows,
    SIZE: tl.constexpr,
    TYPES: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
    TYPE_BLOCK: tl.constexpr,
):
    offsets, mask = _locate(rows, SIZE, TYPES, ROW_BLOCK, SIZE_BLOCK, TYPE_BLOCK)
    terms = tl.zeros(offsets.shape, tl.float32)
    for step in tl.range(0, SIZE * TYPES, SIZE_BLOCK * TYPES, loop_unroll_factor=_UNROLLED):
        values = tl.load(capsules + offsets + step, mask, 0.0).to(tl.float32)
        terms += values * values
    squares = tl.sum(terms, 1, keep_dims=True)
    scale = squares / tl.sqrt(squares + _EPSILON) / (squares + 1)
    for step in tl.range(0, SIZE * TYPES, SIZE_BLOCK * TYPES, loop_unroll_factor=_UNROLLED):
        result = tl.load(capsules + offsets + step, mask, 0.0).to(tl.float32) * scale
        if residual is not None:
            result += tl.load(residual + offsets + step, mask, 0.0).to(tl.float32)
        tl.store(squashed + offsets + step, result, mask)


@triton.jit(do_not_specialize=["rows"])
def _squash_backward(
    gradient,
    capsules,
    capsules_gradient,
    rows,
    SIZE: tl.constexpr,
    TYPES: tl.constexpr,
    ROW_BLOCK: tl.constexpr,
    SIZE_BLOCK: tl.constexpr,
    TYPE_BLOCK: tl.constexpr,
):
    offsets, mask = _locate(rows, SIZE, TYPES, ROW_BLOCK, SIZE_BLOCK, TYPE_BLOCK)
    terms, products = tl.zeros(offsets.shape, tl.float32), tl.zeros(offsets.shape, tl.float32)
    for step in tl.range(0, SIZE * TYPES, SIZE_BLOCK * TYPES, loop_unroll_factor=_UNROLLED):
        values = tl.load(capsules + offsets + step, mask, 0.0).to(tl.float32)
        terms += values * values
        products += values * tl.load(gradient + offsets + step, mask, 0.0).to(tl.float32)
    squares = tl.sum(terms, 1, keep_dims=True)
    inverse_length = 1 / tl.sqrt(squares + _EPSILON)
    damping = 1 / (squares + 1)
    length = squares * inverse_length
    # With scale = length × damping, this is twice its derivative in `squares`.
    slope = inverse_length * damping * (2 * damping - length * inverse_length)
    scale, along = length * damping, slope * tl.sum(products, 1, keep_dims=True)
    for step in tl.range(0, SIZE * TYPES, SIZE_BLOCK * TYPES, loop_unroll_factor=_UNROLLED):
        values = tl.load(capsules + offsets + step, mask, 0.0).to(tl.float32)
        incoming = tl.load(gradient + offsets + step, mask, 0.0).to(tl.float32)
        tl.store(capsules_gradient + offsets + step, incoming * scale + values * along, mask)


def covers(capsules: Tensor, residual: Tensor | None = None) -> bool:
    size, types = capsules.shape[-2:]
    # The types are a grid's second axis, and offsets within a row are 32-bit.
    return size <= _TILE and types < 2**21 and (residual is None or residual.shape == capsules.shape)


def forward(capsules: Tensor, residual: Tensor | None) -> Tensor:
    return _launch(_squash_forward, capsules, residual)


def backward(gradient: Tensor, capsules: Tensor) -> Tensor:
    return _launch(_squash_backward, gradient, capsules)


def _launch(kernel: Any, first: Tensor, second: Tensor | None) -> Tensor:
    size, types = first.shape[-2:]
    rows = first.numel() // (size * types)
    size_block = 1 if types >= _FEWEST_ADJACENT_TYPES else triton.next_power_of_2(size)
    type_block = min(triton.next_power_of_2(types), _TILE // size_block)
    row_block = _TILE // (size_block * type_block)
    result = first.new_empty(first.shape)
    with torch.cuda.device_of(first):
        kernel[triton.cdiv(rows, row_block), triton.cdiv(types, type_block)](
            first.contiguous(),
            None if second is None else second.contiguous(),
            result,
            rows,
            SIZE=size,
            TYPES=types,
            ROW_BLOCK=row_block,
            SIZE_BLOCK=size_block,
            TYPE_BLOCK=type_block,
        )
    return result
