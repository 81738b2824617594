"""Walking to the nearest linearised boundary: DeepFool itself, and the start of the other attacks."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from robcaps_attack_minimum_norm.cohort import Cohort
from robcaps_attack_minimum_norm.geometry import DUAL_ORDERS, TINY, size, usable
from robcaps_attack_minimum_norm.search import Search
from robcaps_core.evaluation.balls import per_sample
from robcaps_core.evaluation.objectives import split_scores
from robcaps_core.evaluation.pacing import is_time_to_look
from robcaps_core.evaluation.queries import pick
from robcaps_core.evaluation.trial import Probe

_LEAST_STEP = 1e-4  # as published: it moves a sample that lies on the boundary
_HELD_VALUES = 2**24  # of gradients, since there is one for each rival
_SMALL_PASS = 2**15  # values, below which a pass costs little more than its call


@dataclass(frozen=True)
class Walk:
    """The first `ramp` steps go a growing share of the way: one leap lands far off a curved boundary's nearest point.

    `shortlists` says how many of the nearest rivals are still followed after each step. Its last entry holds on.
    """

    steps: int
    overshoot: float
    ramp: int = 1
    shortlists: tuple[int, ...] = ()

    def run(self, search: Search, *, stops: bool) -> None:
        """Step until each sample is across, if it `stops`."""
        trial = search.trial
        count = 1 if trial.targets is not None else min(search.attack.options.rivals, trial.classes - 1)
        ranked = split_scores(search.clean_scores, trial.labels)[1].topk(count).indices
        for rows in search.rows.split(max(1, _HELD_VALUES // (count * trial.images[0].numel()))):
            with Cohort(search, rows) as cohort:
                self._walk(search, cohort, ranked[rows], stops)

    def _walk(self, search: Search, cohort: Cohort, rivals: Tensor, stops: bool) -> None:
        current, across = cohort.clean, torch.zeros_like(cohort.rows, dtype=torch.bool)
        for step in range(self.steps):
            probe = _follow_rivals(search, cohort.rows, current, rivals)
            visit = cohort.record(current, probe)
            met = visit.met.logical_and(visit.cost)
            stride = min(1.0, (step + 1) / min(self.ramp, self.steps))
            moved, order = self._step(search, cohort.clean, current, probe, met, stride)
            if step < len(self.shortlists):
                rivals = rivals.gather(1, order[:, : self.shortlists[step]])
            if stops:
                across |= met
            if stops and is_time_to_look(step, across.device):
                current, moved, rivals, across = cohort.drop(across, current, moved, rivals, across)
                if not len(cohort):
                    return
            current = torch.where(per_sample(across), current, moved)
        cohort.keep_untried(current)

    def _step(
        self, search: Search, clean: Tensor, current: Tensor, probe: Probe, met: Tensor, stride: float
    ) -> tuple[Tensor, Tensor]:
        """The next points, and the rivals' order by distance."""
        options = search.attack.options
        gradients = usable(probe.gradient, current[:, None]) if options.adaptive else probe.gradient
        slopes = size(gradients, DUAL_ORDERS[options.norm])
        distances, order = (probe.objective.abs() / slopes).where(slopes > 0, math.inf).sort(dim=1, stable=True)
        gradient, slope, lead = (pick(item, order[:, 0]) for item in (gradients, slopes, probe.objective))
        direction = gradient.sign() if options.norm == "linf" else gradient / per_sample(slope.clamp_min(TINY))
        # Votes can cross before the routed scores do, so only a real success turns back.
        length = torch.where(met & (lead > 0), -distances[:, 0], distances[:, 0]).nan_to_num(0.0, 0.0, 0.0)
        moved = current.addcmul(per_sample(stride * length + _LEAST_STEP), direction)
        # Overshooting from the clean image ends the slow approach to a boundary that bends away.
        return moved.lerp_(clean if options.adaptive else current, -self.overshoot).clamp_(0, 1), order


def _follow_rivals(search: Search, rows: Tensor, current: Tensor, rivals: Tensor) -> Probe:
    """Each rival's lead, (N, M), and its gradient."""
    trial, shape = search.trial, rivals.shape
    # A copy of the image for each rival takes one backward call, which suits a small job, and a GPU's graphs.
    copies = shape[1] if current.is_cuda or current.numel() * shape[1] <= _SMALL_PASS else 1
    if copies > 1:
        rows, current = (item.repeat_interleave(copies, 0) for item in (rows, current))
        rivals = rivals.reshape(-1, 1)
    labels = trial.labels[rows, None]

    def leads(scores: Tensor, batch: slice) -> Tensor:
        scores = search.attack.scaled(scores)
        if trial.targets is not None:
            return search.lead(rows[batch], scores)
        return (scores.gather(1, rivals[batch]) - scores.gather(1, labels[batch]) - search.confidence).squeeze(1)

    values, gradients, looks_fooled, scores = trial.follow(rows, current, leads, votes=search.attack.options.votes)
    gradients = gradients.reshape(*shape, *current.shape[1:])
    return Probe(values.reshape(shape), gradients, looks_fooled[::copies], scores[::copies])
