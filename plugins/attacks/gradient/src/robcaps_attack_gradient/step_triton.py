# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators
# ruff: noqa: ANN001, ANN202
"""Step-and-project as a Triton kernel. Each program owns one image, and under L2 reads it three times."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 1024


@triton.jit
def _perturbation(images, current, gradient, offsets, mask, size, length, EUCLIDEAN: tl.constexpr):
    """The clean pixels, and how far the step takes them."""
    clean, slope = tl.load(images + offsets, mask, 0.0), tl.load(gradient + offsets, mask, 0.0)
    if EUCLIDEAN:
        direction = (slope.to(tl.float64) / length).to(tl.float32)
    else:
        direction = (slope > 0).to(tl.float32) - (slope < 0).to(tl.float32)
    return clean, tl.load(current + offsets, mask, 0.0) + size * direction - clean


@triton.jit
def _length(squares):
    """In float64, where the squares of a faint gradient do not underflow. A zero length divides as 1."""
    total = tl.sum(squares, 0)
    return tl.sqrt(total + (total == 0).to(tl.float64))


@triton.jit
def _step(
    images, current, gradient, sizes, radii, result, VALUES: tl.constexpr, EUCLIDEAN: tl.constexpr, BLOCK: tl.constexpr
):
    image, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    first = image.to(tl.int64) * VALUES + lanes
    size, radius = tl.load(sizes + image), tl.load(radii + image)
    length, shrink = 1.0, 1.0
    if EUCLIDEAN:
        squares = tl.zeros((BLOCK,), tl.float64)
        for start in range(0, VALUES, BLOCK):
            slope = tl.load(gradient + first + start, start + lanes < VALUES, 0.0).to(tl.float64)
            squares += slope * slope
        length = _length(squares)
        squares = tl.zeros((BLOCK,), tl.float64)
        for start in range(0, VALUES, BLOCK):
            _, away = _perturbation(
                images, current, gradient, first + start, start + lanes < VALUES, size, length, True
            )
            squares += away.to(tl.float64) * away.to(tl.float64)
        shrink = tl.minimum((radius.to(tl.float64) / _length(squares)).to(tl.float32), 1.0)
    for start in range(0, VALUES, BLOCK):
        mask = start + lanes < VALUES
        clean, change = _perturbation(images, current, gradient, first + start, mask, size, length, EUCLIDEAN)
        change = change * shrink if EUCLIDEAN else tl.minimum(tl.maximum(change, -radius), radius)
        tl.store(result + first + start, tl.minimum(tl.maximum(clean + change, 0.0), 1.0), mask)


def covers(*tensors: Tensor) -> bool:
    return all(tensor.dtype == torch.float32 for tensor in tensors)


def step(*tensors: Tensor, euclidean: bool) -> Tensor:
    """From images, iterates, gradients, step sizes and radii to the next iterates."""
    images = tensors[0]
    result = images.new_empty(images.shape)
    with torch.cuda.device_of(images):
        _step[(len(images),)](
            *(tensor.contiguous() for tensor in tensors),
            result,
            VALUES=images.numel() // len(images),
            EUCLIDEAN=euclidean,
            BLOCK=_BLOCK,
        )
    return result
