"""The corners of the cube, the likeliest winner first."""

import itertools
import math

import torch
from torch import Tensor

_DECAY = 0.1  # of the correlation between two corners' margins, per unit of L1 distance
_NOISE = 1e-3
_DARING = 1.5  # standard deviations


class Corners:
    """Fits a Gaussian process to the margins that each sample has shown, and picks the highest upper bound.

    Each margin adds a row to the kernel's Cholesky factor, so nothing is solved afresh.
    """

    def __init__(self, samples: int, axes: int, device: torch.device) -> None:
        self._points = torch.tensor(list(itertools.product((1, -1), repeat=axes)), dtype=torch.float64, device=device)
        distances = torch.cdist(self._points, self._points, p=1)
        self._kernel = (-_DECAY * distances).exp() + _NOISE * (distances == 0)
        # The cube's symmetry makes ties, which rounding must not be left to break.
        self._daring = _DARING * torch.linspace(1, 0.999, len(self)).to(self._points)
        self._next = torch.zeros(samples, dtype=torch.long, device=device)
        self._factors = self._points.new_zeros(samples, len(self), len(self))
        # At each corner: the posterior mean given the margins, the same given all ones, and the variance.
        self._beliefs = self._points.new_zeros(samples, 3, len(self))
        self._beliefs[:, 2] = 1

    def __len__(self) -> int:
        return len(self._points)

    def propose(self, rows: Tensor) -> Tensor:
        return self._points[self._next[rows]]

    def record(self, rows: Tensor, step: int, margins: Tensor, mean: Tensor, spread: Tensor) -> None:
        """Take in the margins at the proposed corners. `mean` and `spread` are over all of a sample's so far."""
        corner, factors, beliefs = self._next[rows], self._factors[:, :step][rows], self._beliefs[rows]
        place = corner.view(-1, 1, 1)
        explained = (factors.gather(2, place.expand(-1, step, 1)) * factors).sum(1)
        of_margins, of_ones, variance = beliefs.gather(2, place.expand(-1, 3, 1)).unbind(1)
        deviation = (variance + _NOISE).sqrt()
        self._factors[rows, step] = factor = (self._kernel[corner] - explained) / deviation
        surprises = ((margins[:, None] - of_margins) / deviation, (1 - of_ones) / deviation)
        beliefs += factor[:, None] * torch.stack(torch.broadcast_tensors(*surprises, -factor), 1)
        of_margins, of_ones, variance = beliefs.unbind(1)
        variance.scatter_(1, corner[:, None], -math.inf)  # never again
        expected = of_margins.addcmul(of_ones, mean[:, None], value=-1) / spread[:, None]
        bounds = expected.addcmul_(variance.sqrt(), self._daring).nan_to_num_(-math.inf, neginf=-math.inf)
        self._beliefs[rows], self._next[rows] = beliefs, bounds.argmax(1)
