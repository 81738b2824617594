"""Where to look next, for each sample. Points lie in the cube from -1 to 1, with one axis for each free parameter."""

import math

import numpy
import torch
from torch import Tensor

from robcaps_attack_affine.corners import Corners
from robcaps_core import Trial

_LEADERS = 4
_SCATTER_EVERY = 4
_STRETCH = 1.5  # puts a third of a scattered point's coordinates on a face of the cube
_SMALLEST_STEP, _LARGEST_STEP = 0.05, 1.0
_MOVING_SHARE = 0.3  # of a step's coordinates, and at least one
_WIDEST_ROUND = 32
_FEWEST_QUERIES = 8
_LEAST_PATIENCE = 100
_FLAT = 1e-6  # a spread below this share of the margins is their rounding


class Search:
    """Tries the corners, where most mistakes lie. Then it steps from the closest calls, and scatters now and then.

    Each round proposes points (rows, width, axes), and records their margins (rows, width).
    """

    def __init__(self, trial: Trial, axes: int, most_queries: int) -> None:
        self._axes, self._most_queries, self.queries = axes, most_queries, 0
        self._new_generators, self._generators = trial.generators, dict[int, numpy.random.Generator]()
        self._corners = Corners(len(trial), axes, trial.budgets.device)
        zeros = trial.budgets.new_zeros
        self._leaders, self._margins = zeros(len(trial), _LEADERS, axes), zeros(len(trial), _LEADERS) - math.inf
        self._sums, self._squares, self._spreads = zeros(3, len(trial))

    @property
    def best(self) -> Tensor:
        return self._leaders[:, 0]

    def propose(self, rows: Tensor) -> Tensor:
        if self.queries < len(self._corners):
            return self._corners.propose(rows)[:, None]
        # Rounds widen as samples leave, which keeps passes full. They follow the count alone, not the company.
        width = min(math.ceil(self.queries / 8), _WIDEST_ROUND, self._most_queries - self.queries)
        draws = self._draw(rows, (width, 2 * self._axes + 2))
        scatters = (torch.arange(width, device=rows.device) + self.queries) % _SCATTER_EVERY == 0
        scattered = _STRETCH * (2 * draws[..., : self._axes] - 1)
        return torch.where(scatters[:, None], scattered, self._step_from_leaders(rows, draws)).clamp(-1, 1)

    def record(self, rows: Tensor, points: Tensor, margins: Tensor) -> None:
        """Keep each sample's closest calls, the closest first, and the spread of all its margins."""
        self.queries += margins.shape[1]
        mean = self._sums.index_add_(0, rows, margins.sum(1))[rows] / self.queries
        variance = self._squares.index_add_(0, rows, margins.square().sum(1))[rows] / self.queries - mean.square()
        self._spreads[rows] = spread = variance.clamp_min_(0).sqrt_()
        if self.queries < len(self._corners):
            # One margin has no spread, and says nothing of where to go.
            scale = spread.where(spread > _FLAT * mean.abs(), math.inf)
            self._corners.record(rows, self.queries - 1, margins[:, 0], mean, scale)
        ranked, order = torch.cat([self._margins[rows], margins], 1).sort(dim=1, descending=True, stable=True)
        self._margins[rows] = ranked[:, :_LEADERS]
        self._leaders[rows] = torch.cat([self._leaders[rows], points], 1).take_along_dim(order[:, :_LEADERS, None], 1)

    def hopeless(self, rows: Tensor) -> Tensor:
        """A sample whose closest call is z standard deviations from a mistake gets `patience / z` queries."""
        if self.queries < _FEWEST_QUERIES:
            return torch.zeros_like(rows, dtype=torch.bool)
        patience, queries = max(_LEAST_PATIENCE, self._most_queries / 10), self.queries
        spread, gap = self._spreads[rows], -self._margins[rows, 0]
        # Scores that do not move at all, such as bare labels, say nothing about how near a mistake is.
        return (queries * gap > patience * spread) & (spread > _FLAT * gap)

    def _draw(self, rows: Tensor, shape: tuple[int, int]) -> Tensor:
        if not self._generators:  # made only now, since most samples never get past the corners
            self._generators = dict(zip(rows.tolist(), self._new_generators(rows), strict=True))
        draws = numpy.stack([self._generators[row].random(shape) for row in rows.tolist()])
        return torch.from_numpy(draws).to(rows.device)

    def _step_from_leaders(self, rows: Tensor, draws: Tensor) -> Tensor:
        directions, chances, size, rank = draws.split([self._axes, self._axes, 1, 1], 2)
        start = self._leaders[rows].take_along_dim((rank**2 * min(_LEADERS, self.queries)).long(), 1)
        moving = (chances < _MOVING_SHARE) | (chances == chances.amin(2, keepdim=True))
        step = (2 * directions - 1) * moving * _SMALLEST_STEP * (_LARGEST_STEP / _SMALLEST_STEP) ** size
        outwards = (start.abs() == 1) & (start * step > 0)  # it would be clamped back to where it began
        return start + torch.where(outwards, -step, step)
