"""Seeded transforms, within the ranges of RobCaps and of affNIST."""

import math

import torch
from torch import Tensor

from robcaps_core.training.warping import linear_maps
from robcaps_data_affine.warping import pixel_centres

DEGREES = 20
ZOOM = 0.2
SHEAR = 0.2
SHIFTS = (0.10, 0.25)  # of the side

_IMAGES_AT_ONCE = 1024


def uniform(count: int, columns: int, seed: int) -> Tensor:
    """Draws in [0, 1), row by row, so that an image's row does not depend on how many follow it."""
    return torch.rand(count, columns, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def whole(draws: Tensor, low: int, high: int) -> Tensor:
    """Each whole number from `low` to `high`, equally often."""
    return low + (draws * (high - low + 1)).floor()


def robcaps_transforms(count: int, side: int, seed: int) -> tuple[Tensor, Tensor]:
    """Maps and shifts: whole degrees, a zoom for each axis, and whole pixels along x, y or both."""
    turn, zooms, lengths, signs, axes = uniform(count, 8, seed).split([1, 2, 2, 2, 1], 1)
    maps = linear_maps(whole(turn[:, 0], -DEGREES, DEGREES), _around(1, ZOOM, zooms), torch.zeros(count))
    moves = torch.tensor([[1, 0], [0, 1], [1, 1]])[whole(axes[:, 0], 0, 2).long()]
    lengths = whole(lengths, math.ceil(SHIFTS[0] * side), math.floor(SHIFTS[1] * side))
    return maps, lengths * moves * torch.where(signs < 0.5, -1, 1)


def affnist_transforms(digits: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Maps and shifts for square grey `digits`: any shift that keeps all the ink in the frame."""
    turn, shear, zooms, places = uniform(len(digits), 6, seed).split([1, 1, 2, 2], 1)
    maps = linear_maps(_around(0, DEGREES, turn[:, 0]), _around(1, ZOOM, zooms), _around(0, SHEAR, shear[:, 0]))
    side = digits.shape[-1]
    points, shifts = pixel_centres(side, side), []
    for images, some, place in zip(*(part.split(_IMAGES_AT_ONCE) for part in (digits, maps, places)), strict=True):
        ink = (some @ points.T) * (images.flatten(2) > 0)  # blank pixels fall on the centre, which any digit surrounds
        reach = (side + 1) / 2 - some.abs().sum(2)  # interpolation spreads a pixel's ink up to its mapped neighbours
        least, most = -reach - ink.amin(2), reach - ink.amax(2)
        shifts.append(least + place * (most - least))
    return maps, torch.cat(shifts)


def _around(centre: float, reach: float, draws: Tensor) -> Tensor:
    return centre + reach * (2 * draws - 1)
