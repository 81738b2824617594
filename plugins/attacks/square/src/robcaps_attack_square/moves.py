"""How the Square attack starts and what it tries next, in each ball. `dice` are uniform draws, a row for each image."""

import functools
from typing import Protocol

import torch
from torch import Tensor

from robcaps_core.evaluation.balls import L2Ball, per_sample

_TINY = 1e-12


class Moves(Protocol):
    def dice_to_start(self, shape: torch.Size) -> int: ...

    def start(self, clean: Tensor, budgets: Tensor, dice: Tensor) -> Tensor:
        """The first perturbation."""

    def propose(self, clean: Tensor, current: Tensor, budgets: Tensor, side: int, dice: Tensor) -> Tensor:
        """A new image inside the ball, from `dice_to_move` draws."""


def dice_to_move(shape: torch.Size) -> int:
    """Two corners, an orientation, and a sign for each channel."""
    return 5 + shape[0]


class LinfMoves:
    """Vertical stripes, and then squares, at the corners of the ball."""

    def dice_to_start(self, shape: torch.Size) -> int:
        return shape[0] * shape[2]

    def start(self, clean: Tensor, budgets: Tensor, dice: Tensor) -> Tensor:
        return _signs(dice).view(len(clean), clean.shape[1], 1, -1) * per_sample(budgets)

    def propose(self, clean: Tensor, current: Tensor, budgets: Tensor, side: int, dice: Tensor) -> Tensor:
        window = _window(clean, side, dice[:, :2])
        under, before = _read(clean, window), _read(current, window)
        push = _signs(dice[:, 5:, None]) * budgets.float()[:, None, None]
        after = (under + push).clamp(0, 1)
        # A square that is there already would waste its query.
        is_idle = (after - before).abs().amax((1, 2), keepdim=True) < 1e-6
        after = torch.where(is_idle, (under - push).clamp(0, 1), after)
        return current.flatten(2).scatter(2, window, after).view_as(current)


class L2Moves:
    """A tiling of bumps. Each move empties one square, and spends what that frees on a bump in another."""

    def dice_to_start(self, shape: torch.Size) -> int:
        side = self._tile(shape)
        return (1 + shape[0]) * (shape[1] // side) * (shape[2] // side)

    def start(self, clean: Tensor, budgets: Tensor, dice: Tensor) -> Tensor:
        count, channels, height, width = clean.shape
        side = self._tile(clean.shape[1:])
        dice = dice.view(count, 1 + channels, height // side, width // side, 1, 1)
        bump = _bump(side, clean.device)
        tiles = torch.where(dice[:, :1] < 0.5, bump, bump.T) * _signs(dice[:, 1:])
        tiled = tiles.transpose(3, 4).flatten(4).flatten(2, 3)
        top, left = height % side // 2, width % side // 2
        change = torch.nn.functional.pad(tiled, (left, width % side - left, top, height % side - top))
        return _unit(change.flatten(1)).view_as(change) * per_sample(budgets)

    def propose(self, clean: Tensor, current: Tensor, budgets: Tensor, side: int, dice: Tensor) -> Tensor:
        side = min(max(side, 3) | 1, *clean.shape[2:])
        filled, emptied = _window(clean, side, dice[:, :2]), _window(clean, side, dice[:, 2:4])
        change = (current - clean).flatten(2)
        rest = change.scatter(2, filled, 0.0).scatter_(2, emptied, 0.0)
        energy = _length(change).square()
        unspent = (budgets.float()[:, None, None] ** 2 - energy.sum(1, keepdim=True)).clamp_min(0) / clean.shape[1]
        freed = (energy - _length(rest).square()).clamp_min(0)
        bump = _bump(side, clean.device)
        fresh = torch.where(dice[:, 4:5, None] < 0.5, bump.flatten(), bump.T.flatten()) * _signs(dice[:, 5:, None])
        blend = _unit(fresh + _unit(change.gather(2, filled)))
        change = rest.scatter_(2, filled, blend * (unspent + freed).sqrt()).view_as(clean)
        return L2Ball().project(clean, clean + change, budgets)

    @staticmethod
    def _tile(shape: torch.Size) -> int:
        return max(min(shape[1:]) // 5, 1)


def _signs(dice: Tensor) -> Tensor:
    return torch.where(dice < 0.5, -1.0, 1.0)


def _length(values: Tensor) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(values, dim=-1, keepdim=True)
    return length


def _unit(values: Tensor) -> Tensor:
    return values / (_length(values) + _TINY)


def _window(images: Tensor, side: int, dice: Tensor) -> Tensor:
    """The positions of one square in each flattened image: (N, C, side²)."""
    _, channels, height, width = images.shape
    top, left = (
        (draws * (size - side + 1)).long() for draws, size in zip(dice.unbind(1), (height, width), strict=True)
    )
    return (left.add_(top, alpha=width).view(-1, 1, 1) + _square(side, width, images.device)).expand(-1, channels, -1)


@functools.lru_cache(16)
def _square(side: int, width: int, device: torch.device) -> Tensor:
    steps = torch.arange(side, device=device)
    return (steps[:, None] * width + steps).flatten()


def _read(images: Tensor, window: Tensor) -> Tensor:
    return images.flatten(2).gather(2, window)


@functools.cache
def _bump(side: int, device: torch.device | None = None) -> Tensor:
    """A peak above a trough, of length 1. Each is a stack of nested rectangles whose heights fall as 1 / k²."""

    def peak(height: int) -> Tensor:
        rings = torch.maximum(
            (torch.arange(height) - height // 2).abs()[:, None], (torch.arange(side) - side // 2).abs()
        )
        heights = (torch.arange(1, side // 2 + 2) ** -2.0).flip(0).cumsum(0).flip(0)
        return _unit(heights[rings].flatten())

    return _unit(torch.cat([peak(side // 2), -peak(side - side // 2)])).view(side, side).to(device)
