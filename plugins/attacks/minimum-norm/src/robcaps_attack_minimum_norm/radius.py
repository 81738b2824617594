"""DDN (Rony et al., arXiv 1811.09600) and FMN (Pintor et al., arXiv 2102.12827): one loop, two rules for its radius."""

import math
from abc import abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from robcaps_attack_minimum_norm import RadiusOptions
from robcaps_attack_minimum_norm.cohort import Cohort, Visit
from robcaps_attack_minimum_norm.geometry import DUAL_ORDERS, STEPS_BETWEEN_TESTS, TINY, is_aligned, size, usable
from robcaps_attack_minimum_norm.minimiser import Minimiser
from robcaps_attack_minimum_norm.search import Search
from robcaps_core.evaluation.balls import per_sample
from robcaps_core.evaluation.pacing import cosine
from robcaps_core.evaluation.trial import Probe
from robcaps_core.interfaces.model import ScoreKind

_LAST_STEP = 0.01  # as a share of the first
_LAST_GAMMA = 0.001


class RadiusAttack(Minimiser[RadiusOptions]):
    """Follows the normalised gradient within a radius that shrinks after a success and grows after a failure."""

    def defaults(self, options: RadiusOptions) -> Mapping[str, float | None]:
        if options.adaptive:
            return {"steps": 25, "step_size": 2.0 if options.norm == "linf" else 1.0, "gamma": 0.05}
        return {"steps": 100, "step_size": 10.0 if options.norm == "linf" else 1.0, "gamma": 0.05}

    @abstractmethod
    def _resize(self, radius: Tensor, visit: Visit, probe: Probe, best: Tensor, progress: float) -> Tensor:
        """The next radius. `best` is the cost of the cheapest success so far."""

    @abstractmethod
    def _project(self, clean: Tensor, perturbation: Tensor, radius: Tensor) -> Tensor:
        """The clean image plus the perturbation, once that fits the radius."""

    def descend(self, search: Search) -> None:
        start = self.start(search)
        with Cohort(search, search.rows) as cohort:
            self._follow(search, cohort, start)

    def _follow(self, search: Search, cohort: Cohort, current: Tensor) -> None:
        options = self.options
        farthest = size(torch.maximum(cohort.clean, 1 - cohort.clean), search.order)
        radius = size(current - cohort.clean, search.order) if options.adaptive else torch.ones_like(farthest)
        # The L2 length of a perturbation that fills a ball of radius 1.
        unit = math.sqrt(current[0].numel()) if options.norm == "linf" and options.adaptive else 1.0
        for step in range(self.steps):
            probe, progress = search.trial.probe(cohort.rows, current, self), step / self.steps
            visit = cohort.record(current, probe)
            if options.adaptive:
                probe = probe._replace(gradient=usable(probe.gradient, current))
            radius = self._resize(radius, visit, probe, cohort.cost, progress).minimum(farthest)
            length = (options.step_size or 0.0) * cosine(1, _LAST_STEP, progress) * unit
            pace = (radius if options.adaptive else 1) / size(probe.gradient).clamp_min_(TINY)
            moved = visit.perturbation.addcmul(probe.gradient, per_sample(pace), value=length)
            current = self._project(cohort.clean, moved, radius).clamp_(0, 1)
            if search.may_stop and step % STEPS_BETWEEN_TESTS == 0:
                done = visit.met & is_aligned(visit.perturbation, probe.gradient, options.norm)
                current, radius, farthest = cohort.drop(done, current, radius, farthest)
                if not len(cohort):
                    return
        cohort.keep_untried(current)


class DDN(RadiusAttack):
    name = "ddn"

    def usual_objective(self, scores_are: ScoreKind) -> str:
        return "margin" if scores_are == "lengths" else "cross-entropy"

    def _resize(self, radius: Tensor, visit: Visit, probe: Probe, best: Tensor, progress: float) -> Tensor:
        gamma = self.options.gamma or 0.0
        return radius * torch.where(visit.met, 1 - gamma, 1 + gamma)

    def _project(self, clean: Tensor, perturbation: Tensor, radius: Tensor) -> Tensor:
        return clean.addcmul(perturbation, per_sample(radius / size(perturbation).clamp_min_(TINY)))


class FMN(RadiusAttack):
    name, norms, objectives = "fmn", ("l2", "linf"), ("margin", "soft-margin")

    def _resize(self, radius: Tensor, visit: Visit, probe: Probe, best: Tensor, progress: float) -> Tensor:
        gamma = cosine(self.options.gamma or 0.0, _LAST_GAMMA, progress)
        slope = size(probe.gradient, DUAL_ORDERS[self.options.norm]).clamp_min_(TINY)
        to_linearised_boundary = visit.cost + (probe.objective.abs() / slope).nan_to_num_(0.0)
        grown = torch.where(best < math.inf, radius * (1 + gamma), to_linearised_boundary)
        return torch.where(visit.met, (radius * (1 - gamma)).minimum(best), grown)

    def _project(self, clean: Tensor, perturbation: Tensor, radius: Tensor) -> Tensor:
        if self.options.norm == "linf":
            # On a CPU, `clamp` is several times slower with bounds that broadcast.
            return clean + perturbation.minimum(per_sample(radius)).maximum(per_sample(-radius))
        return clean.addcmul(perturbation, per_sample((radius / size(perturbation).clamp_min_(TINY)).clamp_max_(1)))
