"""The samples that an optimiser is still moving."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from robcaps_attack_minimum_norm.geometry import size
from robcaps_attack_minimum_norm.search import Search
from robcaps_core.evaluation.balls import per_sample
from robcaps_core.evaluation.trial import Probe


class Visit(NamedTuple):
    met: Tensor  # looks successful, with the confidence asked for
    perturbation: Tensor
    cost: Tensor


class Cohort:
    """Holds its rows of a search until its block ends, so that a step indexes nothing and waits for no GPU."""

    cost: Tensor  # of each sample's cheapest success

    def __init__(self, search: Search, rows: Tensor) -> None:
        self._search = search
        self._take(rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._hand_back()

    def __len__(self) -> int:
        return len(self.rows)

    def record(self, candidates: Tensor, probe: Probe) -> Visit:
        """Take note of candidates, and of what a pass showed of them."""
        search, met = self._search, probe.looks_fooled
        if search.confidence:
            met = search.lead(self.rows, search.attack.scaled(probe.scores)) > 0
        return self.keep(candidates, met)

    def keep(self, candidates: Tensor, met: Tensor) -> Visit:
        perturbation = candidates - self.clean
        cost = size(perturbation, self._search.order)
        # Rounding can make the clean image look fooled, but it gives no direction to move in.
        counts = met.logical_and(cost)
        if self._search.trial.is_random:
            # The cheapest success would be the luckiest draw.
            self._kept, self.cost = candidates, cost.where(counts, self.cost)
        else:
            offer = cost.where(counts, math.inf)
            self._kept = torch.where(per_sample(offer <= self.cost), candidates, self._kept)
            self.cost = self.cost.minimum(offer)
        return Visit(met, perturbation, cost)

    def keep_untried(self, candidates: Tensor) -> None:
        self.keep(candidates, torch.zeros_like(self.rows, dtype=torch.bool))

    def drop(self, done: Tensor, *state: Tensor) -> Sequence[Tensor]:
        """Let the `done` samples go, and return the others' part of each item of `state`."""
        if not done.any():
            return state
        going = (~done).nonzero()[:, 0]
        self._hand_back()
        self._take(self.rows[going])
        return [item.index_select(0, going) for item in state]

    def _take(self, rows: Tensor) -> None:
        search, self.rows = self._search, rows
        self.clean, self._kept, self.cost = (
            item.index_select(0, rows) for item in (search.trial.images, search.kept, search.cost)
        )

    def _hand_back(self) -> None:
        self._search.kept.index_copy_(0, self.rows, self._kept)
        self._search.cost.index_copy_(0, self.rows, self.cost)
