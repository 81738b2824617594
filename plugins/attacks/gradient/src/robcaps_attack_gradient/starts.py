"""Random starting points, and what is kept from one restart to the next."""

import math

import torch
from torch import Tensor

from robcaps_core import Ball, Trial
from robcaps_core.evaluation.balls import per_sample


def start_along(trial: Trial, ball: Ball, rows: Tensor, directions: Tensor) -> Tensor:
    clean, budgets = trial.images[rows], trial.budgets[rows]
    return ball.project(clean, clean + directions * per_sample(budgets.to(clean)), budgets)


def random_start(trial: Trial, ball: Ball, rows: Tensor, stream: int, *, on_surface: bool = False) -> Tensor:
    directions = ball.draw_for(trial, rows, stream)
    if on_surface:
        directions /= per_sample(ball.cost(torch.zeros_like(directions), directions).clamp_min(1e-12).float())
    return start_along(trial, ball, rows, directions)


class Restarts:
    """Holds each sample's candidate over `count` runs."""

    def __init__(self, trial: Trial, count: int) -> None:
        self._trial, self._left, self._compares = trial, count, trial.is_random and count > 1
        self.candidates = trial.images.clone()
        self._margins = trial.images.new_full((len(trial),), -math.inf)

    def finish(self, rows: Tensor, candidates: Tensor) -> None:
        """A randomised model is judged once, so there the search's own scores choose among the runs."""
        trial = self._trial
        self._left -= 1
        if self._compares:
            margins = trial.margin(rows, trial.scores(rows, candidates))
            better = margins > self._margins[rows]
            rows, candidates = rows[better], candidates[better]
            self._margins[rows] = margins[better]
        self.candidates[rows] = candidates
        if self._left and not self._compares:
            rows = trial.open_rows()
            trial.verify(rows, self.candidates[rows])
