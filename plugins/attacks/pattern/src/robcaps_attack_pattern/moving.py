"""Random search over where a weather's shapes lie."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from robcaps_attack_pattern import SearchOptions
from robcaps_attack_pattern.findings import cover_findings
from robcaps_attack_pattern.painting import Grid, Stamps, paint, tint
from robcaps_attack_pattern.querying import QueryAttack
from robcaps_attack_pattern.search import Search
from robcaps_attack_pattern.weathers import WEATHERS, Colour, Shape
from robcaps_core import Finding, Outcome, Trial
from robcaps_core.plugins.registry import registry

DEFAULT_COVERAGE = 0.05
_QUERIES_PER_WIDENING = 16
_WIDEST = 32
_FIRST_MOVED_SHARE = 0.4
_QUERIES_TO_HALVE_MOVES = 20
_NUDGED_SHARE = 0.3
_NUDGES = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))


class MovingShapes(Search):
    """Moves a few shapes at a time, to a new place or by a nudge, and keeps a move that loses no margin."""

    def __init__(self, trial: Trial, rows: Tensor, shapes: Sequence[Shape], colour: Colour) -> None:
        super().__init__(trial, rows)
        self._grid, self._colour, self._count = Grid(*self.images.shape[2:]), colour, len(shapes)
        self._stamps = Stamps(shapes, self._grid, self.images.device)
        self._last_cell = rows.new_tensor([self._grid.rows - 1, self._grid.columns - 1])
        self._steps = rows.new_tensor(_NUDGES)
        self.best = rows.new_zeros(len(rows), len(shapes), 2)
        # Paint does most where it stands out. Whole numbers add up alike on every device.
        contrast = (self.images - tint(colour, self.images)).abs().mean(1)
        contrast = functional.avg_pool2d(contrast, self._grid.cell, ceil_mode=True).flatten(1)
        self._cumulative_appeal = (1 + (255 * contrast**2).long()).cumsum(1)

    def propose(self, live: Tensor, spent: int, width: int) -> Tensor:
        share = _FIRST_MOVED_SHARE / (1 + spent / _QUERIES_TO_HALVE_MOVES) if spent else 1.0
        moved = max(1, round(share * self._count))
        draws = self.uniform(live, width, moved, 4)
        first = (draws[:, :, :1, 0] * self._count).long()
        chosen = ((first + torch.arange(moved, device=live.device)) % self._count)[..., None].expand(-1, -1, -1, 2)
        places = self.best[live, None].expand(-1, width, -1, -1)
        new = self._jumps(live, draws[..., 1])
        if spent:
            nudged = self._nudges(places.gather(2, chosen), draws[..., 2])
            new = torch.where(draws[..., 3:] < _NUDGED_SHARE, nudged, new)
        return places.scatter(2, chosen, new)

    def render(self, images: Tensor, parameters: Tensor) -> Tensor:
        return paint(images, self._stamps.masks(parameters), self._colour)

    def _jumps(self, live: Tensor, draws: Tensor) -> Tensor:
        cumulative = self._cumulative_appeal[live]
        cells = torch.searchsorted(cumulative, (draws.flatten(1) * cumulative[:, -1:]).long(), right=True)
        return torch.stack([cells // self._grid.columns, cells % self._grid.columns], 2).view(*draws.shape, 2)

    def _nudges(self, places: Tensor, draws: Tensor) -> Tensor:
        steps = self._steps[(draws * len(_NUDGES)).long()]
        return (places + steps).clamp_min(0).minimum(self._last_cell)


class WeatherSearch(QueryAttack[SearchOptions]):
    may_round = True

    def __init__(self, name: str, options: SearchOptions) -> None:
        super().__init__(options)
        self._weather = WEATHERS[name]
        self.threat = registry().create("threat", self._weather.threat)
        self.threat.settle("coverage", options.coverage)

    def own_budgets(self, shape: Sequence[int]) -> Sequence[float]:
        if self.options.coverage is not None:
            return [self.options.coverage]
        return [max(DEFAULT_COVERAGE, self._least_coverage(shape))]

    def width(self, spent: int) -> int:
        # Late in a search few samples remain and few moves are kept, so wide rounds fill the batch and waste little.
        return min(max(1, spent // _QUERIES_PER_WIDENING), _WIDEST)

    def parameter_count(self, budget: float) -> int:
        return 2 * len(self._shapes(budget))

    def start(self, trial: Trial, rows: Tensor, budget: float) -> Search:
        return MovingShapes(trial, rows, self._shapes(budget), self._weather.colour)

    def run(self, trial: Trial) -> Tensor:
        candidates = super().run(trial)
        trial.note("covered", torch.arange(len(trial)), self.threat.cost(trial.images, trial.adversarial))
        return candidates

    def describe(self, budgets: Sequence[float]) -> dict[str, Any]:
        resolved = {"coverage": budgets[-1], "shapes": [len(self._shapes(budget)) for budget in budgets]}
        return super().describe(budgets) | resolved

    def flags(self, budgets: Sequence[float]) -> list[str]:
        too_small = [budget for budget in budgets if budget and not self._shapes(budget)]
        if not too_small:
            return []
        return [
            f"no-shape-fits: a coverage of {too_small[-1]:g} is less than one shape, so nothing was painted there. "
            f"On these images give at least {math.ceil(self._least_coverage(self.shape) * 1e4) / 1e4:g}."
        ]

    def findings(self, outcome: Outcome) -> list[Finding]:
        return super().findings(outcome) + cover_findings(outcome, self._weather.colour)

    def _shapes(self, budget: float) -> list[Shape]:
        return Grid(*self.shape[1:]).fitting(self._weather, budget)

    def _least_coverage(self, shape: Sequence[int]) -> float:
        return Grid(*shape[-2:]).share(self._weather.shapes[0])


rain, snow, hail = (functools.partial(WeatherSearch, name) for name in ("rain", "snow", "hail"))
