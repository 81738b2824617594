"""Rendering stored images under affine maps. Points are (x, y) in pixels from the centre, with y downwards."""

import torch
from torch import Tensor

from robcaps_core.training.warping import move

_IMAGES_AT_ONCE = 1024


def pixel_centres(height: int, width: int) -> Tensor:
    """The points (H × W, 2), row by row."""
    y, x = (torch.arange(side, dtype=torch.float64) - (side - 1) / 2 for side in (height, width))
    return torch.cartesian_prod(y, x).flip(1)


def warp(images: Tensor, maps: Tensor, shifts: Tensor, fill: str = "black") -> Tensor:
    """Move each point `p` of each uint8 image to `map @ p + shift`, with bilinear interpolation."""
    warped = torch.empty_like(images)
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        rows = slice(start, start + _IMAGES_AT_ONCE)
        # In float64, so that machines differ too little to round a pixel another way.
        warped[rows] = move(images[rows].double(), maps[rows], shifts[rows], fill).round()
    return warped
