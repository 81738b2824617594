"""What the four attacks share: their checks, their start and their finish."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from torch import Tensor

from robcaps_attack_minimum_norm import MinimumNormOptions
from robcaps_attack_minimum_norm.finish import finish, tighten
from robcaps_attack_minimum_norm.linearised import Walk
from robcaps_attack_minimum_norm.search import Search
from robcaps_core import GradientAttack, RobcapsError, Trial
from robcaps_core.interfaces.model import ScoreKind

AnyOptions = TypeVar("AnyOptions", bound=MinimumNormOptions)

_RIVALS = 9
_START = Walk(steps=30, overshoot=0.05, ramp=4, shortlists=(2, 2, 1))
_START_TOLERANCE = 0.01
_USUAL_EXTRA_PASSES = 20  # for the start and the finish


class Minimiser(GradientAttack[AnyOptions]):
    """Runs `descend`, and then moves each candidate to just past the boundary."""

    minimises = True
    name: str
    norms: Sequence[str] = ("l2",)
    objectives: Sequence[str] = ()  # those that it can follow, if not all
    confidence = 0.0

    def __init__(self, options: AnyOptions) -> None:
        options = replace(options, norm=options.norm.lower(), objective=options.objective.lower())
        self._check(options)
        defaults = {**self.defaults(options), "rivals": _RIVALS if self._weighs_rivals(options) else None}
        unset: dict[str, Any] = {name: value for name, value in defaults.items() if getattr(options, name) is None}
        super().__init__(replace(options, **unset))
        self.steps = self.options.steps or 1
        self.passes = self.steps + _USUAL_EXTRA_PASSES
        # The finish is in float32, so rounding can cost the search a little distance, but not a success.
        self.may_round = options.adaptive

    @abstractmethod
    def defaults(self, options: AnyOptions) -> Mapping[str, float | None]:
        """Values for the options that were left unset."""

    @abstractmethod
    def descend(self, search: Search) -> None:
        """Run the optimiser, and record what it tries in `search`."""

    def prepare(self, scores_are: ScoreKind) -> None:
        if scores_are != "lengths" and self.options.lengths not in ("auto", "raw"):
            raise RobcapsError(
                f"lengths={self.options.lengths} is for capsule lengths, and this model returns {scores_are}."
            )
        if self.options.objective == "auto":
            self.options = replace(self.options, objective=self.usual_objective(scores_are))
        super().prepare(scores_are)
        if scores_are == "lengths" and self.options.lengths != "log" and self.confidence >= 1:
            raise RobcapsError(f"A capsule is shorter than 1, so none can lead by a confidence of {self.confidence:g}.")

    def usual_objective(self, scores_are: ScoreKind) -> str:
        return "margin"

    def run(self, trial: Trial) -> Tensor:
        search = Search(trial, self, confidence=self.confidence, has_lengths=self._scores_are == "lengths")
        self.descend(search)
        return finish(search)

    def start(self, search: Search) -> Tensor:
        """The first iterate: a point on the boundary, which also gives each sample its scale, or the clean image."""
        if self.options.adaptive:
            _START.run(search, stops=True)
            tighten(search, _START_TOLERANCE)
        return search.kept.clone()

    def _weighs_rivals(self, options: AnyOptions) -> bool:
        return options.adaptive and not options.targeted

    def _check(self, options: AnyOptions) -> None:
        if options.norm not in self.norms:
            hint = " For linf, use fmn or deepfool." if options.norm == "linf" else ""
            raise RobcapsError(f"{self.name} minimises {' or '.join(self.norms)}, not {options.norm}.{hint}")
        if self.objectives and options.objective not in ("auto", *self.objectives):
            raise RobcapsError(
                f"{self.name} needs an objective that is zero on the boundary: {' or '.join(self.objectives)}, "
                f"not {options.objective}. ddn follows any objective."
            )
        if options.exhaustive:
            raise RobcapsError(f"{self.name} settles every budget in one run and infers nothing. Drop exhaustive.")
        if options.rivals is not None and not self._weighs_rivals(options):
            reason = "targeted=true" if options.targeted else "adaptive=false"
            raise RobcapsError(f"With {reason}, {self.name} does not choose among rivals. Drop rivals.")
