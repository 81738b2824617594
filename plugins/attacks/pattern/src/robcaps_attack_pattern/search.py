"""What the optimisers share: their draws, and each sample's strongest candidate."""

import math
from abc import ABC, abstractmethod

import numpy
import torch
from torch import Tensor

from robcaps_core import Trial

_DRAWS_AT_ONCE = 512


class Search(ABC):
    """An optimiser's state for some `rows` of a trial. `live` are positions among those rows."""

    best: Tensor  # the parameters of each sample's strongest candidate

    def __init__(self, trial: Trial, rows: Tensor) -> None:
        self.trial, self.rows, self.images = trial, rows, trial.images[rows]
        self._generators = trial.generators(rows)
        self._drawn = self.images.new_empty(len(rows), 0, dtype=torch.float64)
        self._best_margins = self.images.new_full(rows.shape, -math.inf)

    def uniform(self, live: Tensor, *shape: int) -> Tensor:
        """Draws from [0, 1), each sample's from its own generator: (len(live), *shape). `live` may only shrink."""
        count, left = math.prod(shape), self._drawn.shape[1]
        if count > left:
            fresh = numpy.empty((len(self.rows), max(count - left, _DRAWS_AT_ONCE)))
            for position in live.tolist():
                self._generators[position].random(out=fresh[position])
            self._drawn = torch.cat([self._drawn, torch.from_numpy(fresh).to(live.device)], 1)
        draws, self._drawn = self._drawn.tensor_split([count], 1)
        return draws.index_select(0, live).view(-1, *shape)

    def keep_leaders(self, live: Tensor, leaders: Tensor, margins: Tensor) -> None:
        keep_better(self.best, self._best_margins, live, leaders, margins)

    @abstractmethod
    def propose(self, live: Tensor, spent: int, width: int) -> Tensor:
        """The parameters of `width` candidates for each sample, after `spent` earlier ones: (len(live), width, ...)."""

    @abstractmethod
    def render(self, images: Tensor, parameters: Tensor) -> Tensor:
        """The candidates that these parameters make of these images, one for one."""

    def learn(self, live: Tensor, proposals: Tensor, scores: Tensor) -> None:  # noqa: B027 (`best` may be enough)
        """Take in the proposals' scores, (len(live), width, K)."""


def keep_better(kept: Tensor, kept_worth: Tensor, where: Tensor, new: Tensor, worth: Tensor) -> None:
    """Replace what is no better than the new, in place. Ties move, so that a search crosses plateaus."""
    before = kept_worth.index_select(0, where)
    better = (worth >= before).view(*worth.shape, *[1] * (new.dim() - worth.dim()))
    kept.index_copy_(0, where, new.where(better, kept.index_select(0, where)))
    kept_worth.index_copy_(0, where, worth.maximum(before))
