"""Sizes and directions of perturbations, inside the box of valid pixels."""

import math

import torch
from torch import Tensor

ORDERS = {"l2": 2.0, "linf": math.inf}
DUAL_ORDERS = {"l2": 2.0, "linf": 1.0}
TINY = 1e-30

# Testing for convergence costs more than a light model's step, and waits for a GPU. The period is odd, since iterates
# tend to fall on either side of the boundary in turn.
STEPS_BETWEEN_TESTS = 3

_ALIGNED = 0.995
_VAST = 2.0**100


def size(images: Tensor, order: float = 2.0) -> Tensor:
    """The norm over the last three axes."""
    pixels = images.flatten(-3)
    if order == 2:
        return torch.linalg.vector_norm(pixels, dim=-1)
    # Several times faster on a CPU than `vector_norm` of these orders.
    return pixels.abs().sum(-1) if order == 1 else pixels.abs().amax(-1)


def usable(gradient: Tensor, images: Tensor) -> Tensor:
    """The gradient without what would push a black or white pixel out of range: half of it, on a digit."""
    least = images * -_VAST
    return gradient.clamp(least, least + _VAST)


def is_aligned(perturbation: Tensor, gradient: Tensor, norm: str) -> Tensor:
    """Whether the perturbation already points along this usable gradient, so that only its length can improve."""
    movable = perturbation * gradient.sign().abs()
    most = size(movable, ORDERS[norm]) * size(gradient, DUAL_ORDERS[norm])
    return (movable * gradient).flatten(1).sum(1) >= _ALIGNED * most
