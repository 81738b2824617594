"""The L2 attack of Carlini and Wagner (arXiv 1608.04644)."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from robcaps_attack_minimum_norm import CarliniWagnerOptions
from robcaps_attack_minimum_norm.cohort import Cohort
from robcaps_attack_minimum_norm.geometry import STEPS_BETWEEN_TESTS, TINY, is_aligned, size, usable
from robcaps_attack_minimum_norm.minimiser import Minimiser
from robcaps_attack_minimum_norm.search import Search
from robcaps_core import RobcapsError
from robcaps_core.evaluation.balls import per_sample
from robcaps_core.evaluation.pacing import cosine
from robcaps_core.evaluation.trial import Probe

_BETAS = (0.9, 0.999)
_INSIDE = 1 - 1e-6  # keeps atanh finite on black and white
_LARGEST_C = 1e10
_SURPLUS = 1.4  # of the first c over the least that holds a linear model's example on the boundary
_FEWEST_TRUSTED_STEPS = 100
_COOLING = 0.5  # of the rate, from one search to the next
_LAST_RATE = 0.07  # as a share of the first


class CarliniWagner(Minimiser[CarliniWagnerOptions]):
    """Minimises |perturbation|² + c · max(confidence - margin, 0) with Adam, and bisects c for each sample."""

    name, objectives = "cw", ("margin", "soft-margin")

    def __init__(self, options: CarliniWagnerOptions) -> None:
        super().__init__(options)
        self.confidence, self._searches = options.confidence, self.options.searches or 1
        self.passes += self.steps * (self._searches - 1)
        if options.least_gain is not None and not (options.adaptive and options.early_stop):
            reason = "early_stop=false" if options.adaptive else "adaptive=false"
            raise RobcapsError(f"With {reason}, cw runs every search. Drop least_gain.")

    def defaults(self, options: CarliniWagnerOptions) -> Mapping[str, float | None]:
        if options.adaptive:
            # At the defaults one search converges, unless its start was far off.
            is_usual = options.steps is None and options.searches is None and options.c is None
            least_gain = (0.3 if is_usual else 0.01) if options.early_stop else None
            return {"steps": 36, "searches": 3, "step_size": 0.4, "least_gain": least_gain}
        return {"steps": 1000, "searches": 9, "step_size": 0.01, "c": 1e-3}

    def flags(self, budgets: Sequence[float]) -> list[str]:
        if self.options.adaptive or self.steps >= _FEWEST_TRUSTED_STEPS:
            return []
        return [
            f"few-steps: {self.steps} steps from the clean image seldom reach the nearest example, so robustness is "
            "overstated. Take more steps, or leave adaptive on."
        ]

    def descend(self, search: Search) -> None:
        rows, start, adaptive = search.rows, self.start(search), self.options.adaptive
        probe = search.trial.probe(rows, start, self) if adaptive else None
        c = self._first_c(search, start, probe)
        low, high = torch.zeros_like(c), torch.full_like(c, math.inf)
        for attempt in range(self._searches):
            before, rate = search.cost[rows], self.options.step_size or 0.0
            with Cohort(search, rows) as cohort:
                if adaptive:
                    enough = self._minimise_in_pixels(search, cohort, start, c, rate * _COOLING**attempt, probe)[rows]
                else:
                    enough = self._minimise_in_tanh_space(search, cohort, c, rate)[rows]
            low, high = torch.where(enough, low, c), torch.where(enough, c, high)
            c = torch.where(high.isfinite(), (low + high) / 2, (c * 10).clamp_max(_LARGEST_C))
            if self.options.least_gain is not None and search.may_stop:
                going = (~enough | (search.cost[rows] < before * (1 - self.options.least_gain))).nonzero()[:, 0]
                rows, c, low, high = (item[going] for item in (rows, c, low, high))
            if not len(rows):
                return
            start, probe = search.kept[rows], None

    def _first_c(self, search: Search, start: Tensor, probe: Probe | None) -> Tensor:
        if self.options.c is not None or probe is None:
            return torch.full_like(search.cost, self.options.c or 0.0)
        # At the optimum the two gradients cancel: 2 · perturbation = c · gradient.
        least = 2 * size(start - search.trial.images) / size(usable(probe.gradient, start)).clamp_min(TINY)
        return (_SURPLUS * least).clamp_max(_LARGEST_C)

    def _minimise_in_pixels(
        self, search: Search, cohort: Cohort, current: Tensor, c: Tensor, rate: float, probe: Probe | None
    ) -> Tensor:
        """Run Adam from `current`, whose `probe` may be known. Returns for which of all the samples c was enough."""
        enough = torch.zeros_like(search.rows, dtype=torch.bool)
        scale = per_sample(size(current - cohort.clean) / math.sqrt(current[0].numel()))
        mean, square, floor = torch.zeros_like(current), torch.zeros_like(current), scale * 1e-3 + TINY
        for step in range(self.steps):
            if step or probe is None:
                probe = search.trial.probe(cohort.rows, current, self)
            met, perturbation, _ = cohort.record(current, probe)
            change = _adam(mean, square, _penalised(perturbation, probe, met, c), step, floor)
            moved = current.addcmul(change, scale, value=-rate * cosine(1, _LAST_RATE, step / self.steps)).clamp_(0, 1)
            # A start on the boundary is a success whatever c is, so only the later steps tell.
            if step >= self.steps // 2:
                enough[cohort.rows] |= met
            if search.may_stop and step % STEPS_BETWEEN_TESTS == 0:
                done = met & is_aligned(perturbation, usable(probe.gradient, current), "l2")
                enough[cohort.rows] |= done
                moved, c, scale, mean, square, floor = cohort.drop(done, moved, c, scale, mean, square, floor)
                if not len(cohort):
                    break
            current = moved
        return enough

    def _minimise_in_tanh_space(self, search: Search, cohort: Cohort, c: Tensor, rate: float) -> Tensor:
        """The published form, from the clean image. Returns for which of all the samples c was enough."""
        enough = torch.zeros_like(search.rows, dtype=torch.bool)
        variable = ((2 * cohort.clean - 1) * _INSIDE).atanh()
        # Adam would magnify the round trip's error into whole steps, on pixels that the model ignores.
        origin = (variable.tanh() + 1) / 2
        mean, square, floor = torch.zeros_like(origin), torch.zeros_like(origin), origin.new_full((), 1e-8)
        lowest = checked = torch.full_like(c, math.inf)
        for step in range(self.steps):
            current = (variable.tanh() + 1) / 2
            probe = search.trial.probe(cohort.rows, current, self)
            met, perturbation = cohort.record(current, probe).met, current - origin
            gradient = _penalised(perturbation, probe, met, c) * (2 * current * (1 - current))
            variable = variable.sub(_adam(mean, square, gradient, step, floor), alpha=rate)
            enough[cohort.rows] |= met
            lowest = lowest.minimum(size(perturbation) ** 2 + c * ~met * (self.confidence - probe.objective))
            if search.may_stop and (step + 1) % max(10, self.steps // 10) == 0:
                # Not before a success: a black pixel takes hundreds of steps to start moving.
                done = enough[cohort.rows] & (lowest > 0.9999 * checked)
                state = cohort.drop(done, origin, variable, c, mean, square, lowest)
                origin, variable, c, mean, square, lowest = state
                checked = lowest
                if not len(cohort):
                    break
        return enough


def _penalised(perturbation: Tensor, probe: Probe, met: Tensor, c: Tensor) -> Tensor:
    """The loss's gradient. The routed scores switch the penalty, so that it also works on votes."""
    return (2 * perturbation).addcmul_(probe.gradient, per_sample(c.masked_fill(met, 0)), value=-1)


def _adam(mean: Tensor, square: Tensor, gradient: Tensor, step: int, floor: Tensor) -> Tensor:
    """Update the moments in place, and return the step for a rate of 1. torch's Adam has no rate for each sample."""
    mean.lerp_(gradient, 1 - _BETAS[0])
    square.mul_(_BETAS[1]).addcmul_(gradient, gradient, value=1 - _BETAS[1])
    first, second = (1 - beta ** (step + 1) for beta in _BETAS)
    return mean / (square * (first**2 / second)).sqrt_().add_(floor, alpha=first)
