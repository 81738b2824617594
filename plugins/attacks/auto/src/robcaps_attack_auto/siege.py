"""What the ensemble knows of one trial's samples, and the gradient runs that it can make on them."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from robcaps_attack_gradient.ascent import Ascent, Summit
from robcaps_attack_gradient.starts import random_start
from robcaps_core import Ball, Trial
from robcaps_core.evaluation.objectives import SoftMargin, comparable, split_scores
from robcaps_core.evaluation.pacing import cosine
from robcaps_core.interfaces.model import ScoreKind

Start = Literal["clean", "random", "best"]

ANY_RIVAL = -1
_RUNS_AT_ONCE, _VALUES_AT_ONCE = 512, 2**22  # a small trial fills its batch with a sample's several runs
_STREAMS_PER_CLIMB = 2**32


@dataclass(frozen=True)
class Annealing:
    """A step that falls along a half cosine, so that a run of any length ends converged."""

    steps: int
    first: float

    def next_step(self, step: int, runs: Tensor, values: Tensor, best: Tensor) -> tuple[float, None]:
        return cosine(self.first, 0, step / self.steps), None


class Siege:
    """Keeps each sample's best point, and how near each wrong class has come to winning."""

    def __init__(self, trial: Trial, ball: Ball, scores_are: ScoreKind) -> None:
        self.trial, self.ball, self._scores_are = trial, ball, scores_are
        self.everyone = torch.arange(len(trial), device=trial.labels.device)
        clean = self.scores(self.everyone, trial.images)
        self._leads = self.leads(self.everyone, clean)
        self._clean_gaps = (-self._leads).nan_to_num(posinf=1.0).abs().clamp_min(torch.finfo(clean.dtype).tiny)
        self.points, self.margins = trial.images.clone(), self._leads.amax(1)
        self.clean_margins = self.margins
        self._climbs = 0

    def scores(self, rows: Tensor, points: Tensor) -> Tensor:
        """Scores as they are compared here: capsule lengths as they are, and all else as logits."""
        logits = self.trial.scores(rows, points)
        return logits.exp() if self._scores_are == "lengths" else logits

    def leads(self, rows: Tensor, scores: Tensor) -> Tensor:
        """Each class's lead over the label, (N, K), which is positive at a success. A target must lead them all."""
        if self.trial.targets is not None:
            margins = self.trial.margin(rows, scores)[:, None]
            return torch.full_like(scores, -math.inf).scatter(1, self.trial.targets[rows, None], margins)
        own, others = split_scores(scores, self.trial.labels[rows])
        return others - own[:, None]

    def progress(self) -> Tensor:
        """The share of each class's clean gap that any point has closed, (N, K). It is 1 on the boundary."""
        return 1 + self._leads / self._clean_gaps

    def unfooled(self) -> Tensor:
        """A randomised model is judged only at the end, so its mean scores decide."""
        return self.margins <= 0 if self.trial.is_random else self.trial.standing.clone()

    def keep(self, rows: Tensor, points: Tensor, margins: Tensor) -> None:
        """Take the points that beat their sample's best. A sample may have several."""
        best = self.margins.scatter_reduce(0, rows, margins, "amax")
        wins = (margins > self.margins[rows]) & (margins == best[rows])
        self.points[rows[wins]], self.margins = points[wins], best

    def _learn(self, rows: Tensor, scores: Tensor) -> Tensor:
        """Take note of these scores, and return their margins."""
        leads = self.leads(rows, scores)
        self._leads.scatter_reduce_(0, rows[:, None].expand_as(leads), leads, "amax")
        return leads.amax(1)

    def climb(self, rows: Tensor, aims: Tensor, schedule: Annealing, start: Start, *, votes: bool = False) -> None:
        """Make one run for each of the sorted `rows`, against the class in `aims`. A row may repeat."""
        self._climbs += 1
        repeats = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        at_once = max(len(self.trial), min(_RUNS_AT_ONCE, _VALUES_AT_ONCE // self.points[0].numel()))
        for chosen in repeats.argsort(stable=True).split(at_once):
            chosen = chosen[self.trial.standing[rows[chosen]]]
            if len(chosen):
                points = self._start(rows[chosen], repeats[chosen], start)
                self.keep(rows[chosen], *self._ascend(rows[chosen], aims[chosen], points, schedule, votes))

    def falls_without_a_limit(self, rows: Tensor, schedule: Annealing) -> Tensor:
        """Whether gradient steps fool each sample when every image is allowed. Nothing is handed in."""
        reach = self.ball.cost(torch.zeros_like(self.points[rows]), torch.ones_like(self.points[rows]))
        aims = torch.full_like(rows, ANY_RIVAL)
        return self._ascend(rows, aims, self.points[rows], schedule, votes=False, reach=reach).values > 0

    def _ascend(
        self, rows: Tensor, aims: Tensor, start: Tensor, schedule: Annealing, votes: bool, reach: Tensor | None = None
    ) -> Summit:
        trial, soft_margin = self.trial, SoftMargin()

        def objective(scores: Tensor, runs: Tensor) -> Tensor:
            scores, labels, aim = comparable(scores, self._scores_are), trial.labels[rows[runs]], aims[runs]
            if trial.targets is not None:
                return soft_margin(scores, labels, trial.targets[rows[runs]])
            own, rival = scores.gather(1, torch.stack([labels, aim.clamp_min(0)], 1)).unbind(1)
            return torch.where(aim == ANY_RIVAL, soft_margin(scores, labels, None), rival - own)

        def height(scores: Tensor, runs: Tensor) -> Tensor:
            return (self._learn if reach is None else trial.margin)(rows[runs], comparable(scores, self._scores_are))

        ascent = Ascent(objective, schedule, height, votes, offers=reach is None)
        return ascent.run(trial, self.ball, rows, start, trial.budgets[rows] if reach is None else reach)

    def _start(self, rows: Tensor, repeats: Tensor, start: Start) -> Tensor:
        points = (self.points if start == "best" else self.trial.images)[rows]
        if start == "random":
            for repeat in repeats.unique().tolist():
                chosen, stream = repeats == repeat, self._climbs * _STREAMS_PER_CLIMB + repeat
                points[chosen] = random_start(self.trial, self.ball, rows[chosen], stream, on_surface=True)
        return points
