"""The one affine warp, for training, data and attacks. Points are (x, y) in pixels from the centre, y downwards."""

import torch
from torch import Tensor
from torch.nn import functional


def linear_maps(degrees: Tensor, zooms: Tensor, shears: Tensor | float = 0.0) -> Tensor:
    """Maps (N, 2, 2) that rotate anticlockwise, then shear along x, then zoom each axis by `zooms` (N, 2)."""
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    rows = torch.stack([cos - shears * sin, sin + shears * cos, -sin, cos], 1).view(-1, 2, 2)
    return zooms[:, :, None] * rows


def move(images: Tensor, maps: Tensor, shifts: Tensor, fill: str) -> Tensor:
    """Move each point `p` of each float image to `map @ p + shift`."""
    backward = torch.linalg.inv_ex(maps).inverse  # `inv` would wait for the GPU
    offsets = -(backward * shifts[:, None]).sum(2, keepdim=True)
    return resample(images, torch.cat([backward, offsets], 2).to(images.dtype), fill)


def resample(images: Tensor, sources: Tensor, fill: str) -> Tensor:
    """Read each pixel (x, y) bilinearly at `source @ (x, y, 1)`. Outside the image lies `black`, or its `edge`."""
    height, width = images.shape[2:]
    x, y = (torch.arange((1 - side) / 2, side / 2, device=images.device) for side in (width, height))
    # The grid's unit is half a side. Broadcast sums are several times faster than `affine_grid`, and never rounded.
    scaled = torch.stack([sources[:, 0] * (2 / width), sources[:, 1] * (2 / height)], 1)
    across, down, offset = scaled[..., None, None].unbind(2)
    grid = (offset.addcmul(across, x) + down * y[:, None]).permute(0, 2, 3, 1).to(images.dtype)
    return functional.grid_sample(images, grid, "bilinear", {"black": "zeros", "edge": "border"}[fill], False)
