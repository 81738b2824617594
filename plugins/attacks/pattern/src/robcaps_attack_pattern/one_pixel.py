"""Su, Vargas and Sakurai's attack: differential evolution over a few pixels' places and colours."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from robcaps_attack_pattern import OnePixelOptions
from robcaps_attack_pattern.querying import QueryAttack
from robcaps_attack_pattern.search import Search, keep_better
from robcaps_core import Trial
from robcaps_core.evaluation.objectives import split_scores
from robcaps_core.plugins.registry import registry

_SCALE = 0.5
_CHILDREN_AT_ONCE = 400  # of one sample, whose donors are chosen ahead


class Evolution(Search):
    """DE/rand/1 without crossover. A pixel is its row, column and channels, each scaled to [0, 1]."""

    def __init__(self, trial: Trial, rows: Tensor, pixels: int, population: int) -> None:
        super().__init__(trial, rows)
        self._members = self.images.new_zeros(len(rows), population, pixels, 2 + self.images.shape[1])
        self._fitness = self.images.new_full((len(rows), population), -math.inf)
        self.best = self._members[:, 0].clone()
        self._classes = (trial.labels if trial.targets is None else trial.targets)[rows]
        self._donors: list[Tensor] = []
        self._sides = rows.new_tensor(self.images.shape[2:])

    def propose(self, live: Tensor, spent: int, width: int) -> Tensor:
        if spent:
            donors = self._next_donors(live)[..., :width]
            base, first, second = self._members[live.view(-1, 1, 1), donors].unbind(1)
            places, colours = (base + _SCALE * (first - second)).tensor_split([2], 3)
        else:
            places, colours = self.uniform(live, width, *self._members.shape[2:]).tensor_split([2], 3)
            colours = (128 + 127 * torch.special.ndtri(colours)) / 255
        # Places wrap round, since clamping would crowd the border. The strongest colours do lie at the limits.
        return torch.cat([places % 1, colours.clamp(0, 1)], 3).to(self._members)

    def render(self, images: Tensor, parameters: Tensor) -> Tensor:
        _, channels, _, width = images.shape
        row, column = ((parameters[..., :2] * self._sides).long() % self._sides).unbind(2)
        places = column.add(row, alpha=width)[:, None].expand(-1, channels, -1)
        colours = (parameters[..., 2:].transpose(1, 2) * 255).round() / 255
        # Where two pixels coincide, a plain scatter would let a GPU choose between them.
        return images.flatten(2).scatter_reduce(2, places, colours, "amax", include_self=False).view(images.shape)

    def learn(self, live: Tensor, proposals: Tensor, scores: Tensor) -> None:
        trial, width = self.trial, proposals.shape[1]
        own, others = split_scores(scores.flatten(0, 1), self._classes[live].repeat_interleave(width))
        # Log-odds rank as the probability does, and still do once it rounds to 1.
        odds = (own - others.logsumexp(1)).view(-1, width)
        fitness = (-odds if trial.targets is None else odds).nan_to_num(-math.inf)
        keep_better(self._members[:, :width], self._fitness[:, :width], live, proposals, fitness)

    def _next_donors(self, live: Tensor) -> Tensor:
        if not self._donors:
            population = self._members.shape[1]
            chosen = choose_donors(self.uniform(live, max(1, _CHILDREN_AT_ONCE // population), 3, population))
            self._donors = list(
                chosen.new_empty(len(self.rows), *chosen.shape[1:]).index_copy_(0, live, chosen).unbind(1)
            )
        return self._donors.pop(0).index_select(0, live)


def choose_donors(draws: Tensor) -> Tensor:
    """From draws (..., 3, population), three members for each child, which differ from each other and its parent."""
    population = draws.shape[-1]
    taken = [torch.arange(population, device=draws.device).expand_as(draws[..., 0, :])]
    for draw in draws.unbind(-2):
        donors = (draw * (population - len(taken))).long()
        for earlier in torch.stack(taken, -1).sort().values.unbind(-1):
            donors += donors >= earlier
        taken.append(donors)
    return torch.stack(taken[1:], -2)


class OnePixel(QueryAttack[OnePixelOptions]):
    def __init__(self, options: OnePixelOptions) -> None:
        super().__init__(options)
        self.threat = registry().create("threat", "pixels")
        self.threat.settle("pixels", options.pixels)

    def own_budgets(self, shape: Sequence[int]) -> Sequence[float]:
        return [self.options.pixels or 1]

    def width(self, spent: int) -> int:
        return self.options.population

    def parameter_count(self, budget: float) -> int:
        return self._pixels(budget) * (2 + self.shape[0])

    def start(self, trial: Trial, rows: Tensor, budget: float) -> Search:
        return Evolution(trial, rows, self._pixels(budget), min(self.options.population, self.options.queries))

    def describe(self, budgets: Sequence[float]) -> dict[str, Any]:
        return super().describe(budgets) | {"pixels": int(budgets[-1])}

    def _pixels(self, budget: float) -> int:
        return min(int(budget), self.shape[1:].numel())
