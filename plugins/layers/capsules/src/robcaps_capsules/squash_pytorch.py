"""Squash in plain PyTorch, as a profile for `rescaling.rescaled`."""

from collections.abc import Callable

import torch
from torch import Tensor

EPSILON = 1e-7


def profile(squares: Tensor) -> tuple[Tensor, Callable[[], Tensor]]:
    padded, damping = squares + EPSILON, (squares + 1).reciprocal()
    common = padded.rsqrt() * damping
    return squares * common, lambda: torch.addcdiv(damping + damping, squares, padded, value=-1) * common
