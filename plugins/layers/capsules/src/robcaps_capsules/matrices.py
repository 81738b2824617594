"""Poses that are square matrices."""

import math

from robcaps_core import RobcapsError, RoutingLayer


def pose_side(layer: RoutingLayer, rule: str, usual_model: str) -> int:
    """The side of the layer's poses. A layer whose poses are no such matrices is refused."""
    side = math.isqrt(layer.child_size)
    if not side**2 == layer.child_size == layer.parent_size:
        raise RobcapsError(
            f"{rule} needs square pose matrices of one size, and this model routes {layer.child_size} values to "
            f"{layer.parent_size}. Use it with {usual_model}, or choose another routing."
        )
    return side
