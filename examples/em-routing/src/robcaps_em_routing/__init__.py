"""EM routing (Hinton, Sabour and Frosst)."""

from dataclasses import dataclass

import robcaps

ROBCAPS_API = 1


@dataclass(frozen=True)
class EmOptions(robcaps.Options):
    iterations: int = robcaps.option(3, "M-steps, with an E-step between each two.", minimum=1, maximum=100)
    sharpness: float | None = robcaps.option(
        None, "The limit of λ, the activations' inverse temperature. By default 10 / children.", minimum=0
    )
    variance_floor: float = robcaps.option(5e-4, "Added to every variance.", minimum=1e-12)


@robcaps.hookimpl
def robcaps_register(register: robcaps.Register) -> None:
    summary = "Fits a Gaussian to each parent's votes, by expectation-maximisation (Hinton et al.)."
    register(robcaps.Plugin("routing", "em", summary, "robcaps_em_routing.rule:EmRouting", EmOptions))
