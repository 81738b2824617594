"""DeepFool (Moosavi-Dezfooli, Fawzi and Frossard, arXiv 1511.04599)."""

from collections.abc import Mapping

from robcaps_attack_minimum_norm import DeepFoolOptions
from robcaps_attack_minimum_norm.linearised import Walk
from robcaps_attack_minimum_norm.minimiser import Minimiser
from robcaps_attack_minimum_norm.search import Search

_SHORTLISTS = (2, 2, 2, 1)
_RAMP = 8


class DeepFool(Minimiser[DeepFoolOptions]):
    """Steps to the nearest boundary of the linearised model until it is across."""

    name, norms, objectives = "deepfool", ("l2", "linf"), ("margin",)

    def defaults(self, options: DeepFoolOptions) -> Mapping[str, float | None]:
        return {"steps": 50}

    def descend(self, search: Search) -> None:
        walk = Walk(self.steps, self.options.overshoot, *((_RAMP, _SHORTLISTS) if self.options.adaptive else ()))
        walk.run(search, stops=search.may_stop)

    def _weighs_rivals(self, options: DeepFoolOptions) -> bool:
        return not options.targeted
