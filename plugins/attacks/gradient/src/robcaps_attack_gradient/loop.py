"""The one loop behind FGSM, BIM, MIM and PGD."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from robcaps_attack_gradient import StartOptions, StepOptions
from robcaps_attack_gradient.runs import Runs
from robcaps_attack_gradient.starts import Restarts, start_along
from robcaps_attack_gradient.step import step_and_project
from robcaps_core import Ball, GradientAttack, RobcapsError, Trial
from robcaps_core.evaluation.balls import named_ball
from robcaps_core.interfaces.model import ScoreKind

_STEPS_BETWEEN_VERDICTS = 4  # a verdict on a few images costs nearly as much as one on several
_SPARE_STEP = 0.25


class SteppedAttack(GradientAttack[StepOptions]):
    """Takes steps of a fixed size along the steepest direction, and projects after each."""

    threat: Ball

    def __init__(self, options: StepOptions) -> None:
        if options.step_size is not None and options.relative_step is not None:
            raise RobcapsError("Give step_size or relative_step, not both.")
        if options.step_size is None and options.relative_step is None:
            longest = 2.0 if options.random_start else 1.0  # from the start to the ball's far side
            options = replace(options, relative_step=min(longest, max(0.25, 2.5 / options.steps)))
        super().__init__(options)
        self.threat = named_ball(options.norm)
        self.passes = options.steps * options.restarts
        # One long step can overshoot, and so fail where a shorter one succeeds.
        self.infers_survivors = options.steps > 1

    def prepare(self, scores_are: ScoreKind) -> None:
        options = self.options
        if scores_are == "lengths" and options.steps == 1 and options.objective == "auto":
            # One step cannot narrow its aim later, so it takes one rival. Vote lengths are too short to be flattened.
            lengths = "power" if options.lengths == "auto" and not options.votes else options.lengths
            self.options = replace(options, objective="margin", lengths=lengths)
        super().prepare(scores_are)

    def describe(self, budgets: Sequence[float]) -> dict[str, Any]:
        sizes = self._step_sizes(torch.tensor(budgets, dtype=torch.float64))
        return super().describe(budgets) | {"step_sizes": sizes.tolist()}

    def flags(self, budgets: Sequence[float]) -> list[str]:
        reach = float(self._step_sizes(torch.tensor(budgets[-1], dtype=torch.float64))) * self.options.steps
        if reach >= budgets[-1] * (1 - 1e-6):
            return []
        return [
            f"short-reach: the steps add up to {reach:.4g}, less than the budget of {budgets[-1]:.4g}, so robustness "
            "is overstated there. Take more or longer steps, or leave the step size at its default."
        ]

    def run(self, trial: Trial) -> Tensor:
        restarts, ends = Restarts(trial, self.options.restarts), trial.images.clone()
        for restart in range(self.options.restarts):
            if len(rows := trial.open_rows()):
                self._descend(trial, rows, restart, ends)
                restarts.finish(rows, ends[rows])
        return restarts.candidates

    def _descend(self, trial: Trial, rows: Tensor, restart: int, ends: Tensor) -> None:
        """Run one restart on `rows`, and leave each one's last iterate in `ends`."""
        directions = None  # by row, since a sweep starts a sample several times
        if self.options.random_start or restart:
            directions = torch.zeros_like(trial.images)
            directions[rows] = self.threat.draw_for(trial, rows, restart)
        runs = self._start(trial, rows, directions)
        while len(runs.rows):
            waiting: list[Runs] = []
            for _ in range(_STEPS_BETWEEN_VERDICTS):
                if len(runs.rows):
                    runs = self._take_turns(trial, runs, waiting)
            if waiting:
                runs = Runs.joining([runs, *self._settle(trial, Runs.joining(waiting), directions, ends)])

    def _take_turns(self, trial: Trial, runs: Runs, waiting: list[Runs]) -> Runs:
        """Step the runs that fill whole batches. The rest go first next time, and those that stop join `waiting`."""
        runs, idle = runs.cut_at(trial.next_turn(len(runs.rows)))
        runs = self._step(trial, runs)
        if (waits := runs.waiting).any():
            waiting.append(runs.part(waits))
            runs = runs.part(~waits)
        return Runs.joining([*idle, runs])

    def _step(self, trial: Trial, runs: Runs) -> Runs:
        """One step of every run, with no wait for the device."""
        probe, options = trial.probe(runs.rows, runs.current, self), self.options
        gradient, velocity = probe.gradient, runs.velocity
        if options.momentum:
            gradient = velocity = options.momentum * velocity + _unit_l1(gradient)
        following = step_and_project(self.threat, runs.clean, runs.current, gradient, runs.sizes, runs.budgets)
        taken, looks_fooled, margins = runs.taken + 1, probe.looks_fooled, runs.margins
        ended = taken == options.steps
        if not trial.stops_early:
            looks_fooled = trial.offer(runs.rows, runs.current, looks_fooled)
        elif not options.momentum:
            # A fixed step that returns to where it was will do so for ever.
            ended |= (following - runs.previous).flatten(1).abs_().amax(1) == 0
        if self._may_give_up(trial):
            margins = runs.margins_with(trial.progress(runs.rows, probe))
        runs = Runs(*runs[:4], following, runs.current, velocity, margins, taken, looks_fooled, ended)
        return runs._replace(ended=ended | runs.have_stalled(options.steps)) if self._may_give_up(trial) else runs

    def _settle(self, trial: Trial, done: Runs, directions: Tensor | None, ends: Tensor) -> list[Runs]:
        """Have waiting runs judged, and return those that go on or start at another budget of the sweep."""
        going = []
        if trial.stops_early and done.looks_fooled.any():
            over = done.ended | trial.offer(done.rows, done.previous, done.looks_fooled)
            if not over.all():
                done, going = done.part(over), [done.part(~over)]
        ends[done.rows] = done.current
        if not trial.in_sweep or self.options.restarts > 1:
            return going
        if self._may_give_up(trial):
            trial.cut_short[done.rows] = done.have_stalled(self.options.steps)
        # A success after few steps has used little of its budget, and says where to try next.
        # One at the very start says nothing.
        travelled = ((done.taken - 1 + _SPARE_STEP) * done.sizes.double()).where(done.taken > 1, done.budgets)
        again = trial.climb(done.rows, done.current) | trial.lower(done.rows, travelled)
        return [*going, self._start(trial, done.rows[again], directions)] if again.any() else going

    def _may_give_up(self, trial: Trial) -> bool:
        """Only under L∞: an L2 run can creep on after it seems to have settled."""
        plain = self.options.restarts == 1 and not self.options.momentum
        return trial.in_sweep and plain and self.threat.name == "linf"

    def _start(self, trial: Trial, rows: Tensor, directions: Tensor | None) -> Runs:
        clean, budgets = trial.images[rows], trial.budgets[rows]
        start = clean if directions is None else start_along(trial, self.threat, rows, directions[rows])
        return Runs.starting(rows, clean, budgets, self._step_sizes(budgets), start, bool(self.options.momentum))

    def _step_sizes(self, budgets: Tensor) -> Tensor:
        if self.options.step_size is not None:
            return torch.full_like(budgets, self.options.step_size)
        return budgets * (self.options.relative_step or 0.0)


def fgsm(options: StartOptions) -> SteppedAttack:
    return SteppedAttack(StepOptions(**vars(options), steps=1, relative_step=1.0))


def _unit_l1(gradient: Tensor) -> Tensor:
    """Scale to a mean magnitude of 1. A zero gradient stays zero, and does not poison the running sum."""
    magnitude = gradient.abs().mean((1, 2, 3), keepdim=True)
    return gradient / torch.where(magnitude > 0, magnitude, 1.0)
