"""Attacks that seek each image's smallest adversarial perturbation."""

from dataclasses import dataclass

from robcaps_core import GradientOptions, Plugin, Register, hookimpl, option

_MOST_STEPS = 1_000_000


@dataclass(frozen=True)
class MinimumNormOptions(GradientOptions):
    early_stop: bool = option(True, "Stop on a sample once it has converged. Turn off to run every step.")
    exhaustive: bool = option(False, "Refused: one run settles every budget.")
    norm: str = option("l2", "The norm to minimise: l2, or for deepfool and fmn also linf.")
    objective: str = option("auto", "What to follow. auto is the margin, or for ddn cross-entropy on logits.")
    lengths: str = option(
        "auto",
        "How capsule lengths enter the objective. power raises them to 1.5; auto is raw.",
        choices=("auto", "raw", "log", "power"),
    )
    adaptive: bool = option(True, "Fit the start and the step to each sample. Turn off for the published constants.")
    rivals: int | None = option(
        None, "How many of the top wrong classes DeepFool weighs. By default 9.", minimum=1, maximum=1000
    )
    steps: int | None = option(
        None, "Gradient steps. By default 25, or 100 if not adaptive.", minimum=1, maximum=_MOST_STEPS
    )


@dataclass(frozen=True)
class DeepFoolOptions(MinimumNormOptions):
    steps: int | None = option(None, "The most steps. By default 50.", minimum=1, maximum=_MOST_STEPS)
    overshoot: float = option(0.02, "How far past the linearised boundary to step, as a share.", minimum=0, maximum=10)


@dataclass(frozen=True)
class RadiusOptions(MinimumNormOptions):
    step_size: float | None = option(
        None, "The first step: a share of the radius, or if not adaptive an L2 length.", minimum=1e-6, maximum=1000
    )
    gamma: float | None = option(None, "The share by which a step changes the radius.", minimum=1e-3, maximum=0.9)


@dataclass(frozen=True)
class CarliniWagnerOptions(MinimumNormOptions):
    steps: int | None = option(
        None, "Adam steps for each value of c. By default 36, or 1000 if not adaptive.", minimum=1, maximum=_MOST_STEPS
    )
    searches: int | None = option(
        None, "Values of c to try; 1 keeps c fixed. By default 3, or 9 if not adaptive.", minimum=1, maximum=30
    )
    c: float | None = option(
        None,
        "The first weight of the margin. By default each sample's own, or 0.001 if not adaptive.",
        minimum=1e-12,
        maximum=1e10,
    )
    least_gain: float | None = option(
        None,
        "The share of its distance that a search must save a sample to earn it another. By default 0.3, or 0.01 once "
        "steps, searches or c is given.",
        minimum=0,
        maximum=1,
    )
    confidence: float = option(0.0, "The lead that the wrong class must reach, in logits or capsule length.", minimum=0)
    step_size: float | None = option(
        None,
        "Adam's rate: a share of the perturbation's size per pixel, or if not adaptive a step in tanh space.",
        minimum=1e-6,
        maximum=1000,
    )


_ATTACKS = (
    ("cw", "Smallest L2 example by a penalty (Carlini and Wagner).", "penalty:CarliniWagner", CarliniWagnerOptions),
    (
        "deepfool",
        "Steps to the nearest linearised boundary (Moosavi-Dezfooli et al.).",
        "deepfool:DeepFool",
        DeepFoolOptions,
    ),
    ("ddn", "Smallest L2 example by decoupled direction and norm (Rony et al.).", "radius:DDN", RadiusOptions),
    ("fmn", "Smallest L2 or L∞ example by an adaptive radius (Pintor et al.).", "radius:FMN", RadiusOptions),
)


@hookimpl
def robcaps_register(register: Register) -> None:
    for name, summary, target, options in _ATTACKS:
        register(Plugin("attack", name, summary, f"{__name__}.{target}", options))
