"""Rendering images under affine maps. Points are (x, y) in pixels from the centre, with y downwards."""

import torch
from torch import Tensor
from torch.nn import functional

_IMAGES_AT_ONCE = 1024


def linear_maps(degrees: Tensor, zooms: Tensor, shears: Tensor) -> Tensor:
    """Maps (N, 2, 2) that rotate anticlockwise, then shear along x, then zoom each axis by `zooms` (N, 2)."""
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    rows = torch.stack([cos - shears * sin, sin + shears * cos, -sin, cos], 1).view(-1, 2, 2)
    return zooms[:, :, None] * rows


def pixel_centres(height: int, width: int) -> Tensor:
    """The points (H × W, 2), row by row."""
    y, x = (torch.arange(side, dtype=torch.float64) - (side - 1) / 2 for side in (height, width))
    return torch.cartesian_prod(y, x).flip(1)


def warp(images: Tensor, maps: Tensor, shifts: Tensor, fill: str = "black") -> Tensor:
    """Move each point `p` of each uint8 image to `map @ p + shift`, with bilinear interpolation."""
    height, width = images.shape[2:]
    points, half = pixel_centres(height, width), torch.tensor([width / 2, height / 2])
    padding = "zeros" if fill == "black" else "border"
    warped = torch.empty_like(images)
    for start in range(0, len(images), _IMAGES_AT_ONCE):
        rows = slice(start, start + _IMAGES_AT_ONCE)
        # In float64, so that machines differ too little to round a pixel another way.
        grid = ((points - shifts[rows, None]) @ maps[rows].inverse().mT / half).view(-1, height, width, 2)
        warped[rows] = functional.grid_sample(images[rows].double(), grid, "bilinear", padding, False).round()
    return warped
