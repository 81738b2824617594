"""Moving a trial's samples between the budgets of a sweep, so that its batch stays full."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from robcaps_core.evaluation.trial import Trial


class Ladder:
    """Narrows each sample down to two neighbouring `rungs`: it survives the lower, and is fooled at the upper."""

    def __init__(self, trial: "Trial", rungs: Tensor, granted: Tensor) -> None:
        self._granted = granted  # the trial's private copy of its budgets
        self._trial, self._rungs = trial, rungs.to(trial.budgets)
        self._highest_survived = torch.full_like(trial.labels, -1)
        self._at_survival = [column.clone() for column in self._run_state()]

    def lower(self, rows: Tensor, needed: Tensor | None) -> Tensor:
        """Move the fooled one rung down or, given the budgets that they seem to need, down to those."""
        next_down, floor = self._lowest_fooled(rows) - 1, self._highest_survived[rows] + 1
        moved = ~self._trial.standing[rows] & (next_down >= floor)
        levels = next_down if needed is None else torch.searchsorted(self._rungs, needed).clamp(floor, next_down)
        self._move(rows[moved], levels[moved])
        return moved

    def climb(self, rows: Tensor, last_tries: Tensor) -> Tensor:
        """Move the survivors one rung up, where `lower` has skipped it."""
        trial = self._trial
        levels = torch.searchsorted(self._rungs, trial.budgets[rows])
        moved = trial.standing[rows] & trial.success[rows] & (levels + 1 < self._lowest_fooled(rows))
        if moved.any():
            trial.verify(rows[moved], last_tries[moved])
            moved &= trial.standing[rows]
            rows, levels = rows[moved], levels[moved]
            self._highest_survived[rows] = levels
            for kept, column in zip(self._at_survival, self._run_state(), strict=True):
                kept[rows] = column[rows]
            self._move(rows, levels + 1)
        return moved

    def finish(self) -> None:
        """Leave a sample that climbed and was fooled as a plain descent would: standing on the rung below."""
        trial, survived = self._trial, self._highest_survived
        everyone = torch.arange(len(trial), device=survived.device)
        back = ~trial.standing & (survived >= 0) & (self._lowest_fooled(everyone) == survived + 1)
        for kept, column in zip(self._at_survival, self._run_state(), strict=True):
            column[back] = kept[back]

    def _run_state(self) -> list[Tensor]:
        trial = self._trial
        return [trial.budgets, self._granted, trial.standing, trial.closest_call, trial.gradient_sizes, trial.cut_short]

    def _lowest_fooled(self, rows: Tensor) -> Tensor:
        return (~self._trial.threat.allows(self._trial.distance[rows, None], self._rungs)).sum(1)

    def _move(self, rows: Tensor, levels: Tensor) -> None:
        fresh: tuple[Tensor | float, ...] = (*[self._rungs[levels]] * 2, True, -torch.inf, 0.0, False)
        for column, value in zip(self._run_state(), fresh, strict=True):
            column[rows] = value
        self._trial.runs += len(rows)
