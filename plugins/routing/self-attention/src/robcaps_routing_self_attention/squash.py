"""Efficient-CapsNet's squash, which is linear near zero where the usual one is flat."""

from torch import Tensor

from robcaps_capsules.dtypes import widened

EPSILON = 1e-12


def exponential_squash(poses: Tensor) -> Tensor:
    """s ↦ (1 - exp(-‖s‖)) · s / ‖s‖ along the last axis, in at least float32."""
    poses = widened(poses)
    lengths = (poses.square().sum(-1, keepdim=True) + EPSILON).sqrt()
    return poses * (-(-lengths).expm1() / lengths)
