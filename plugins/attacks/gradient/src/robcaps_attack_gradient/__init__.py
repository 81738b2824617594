"""FGSM, BIM, MIM and PGD, which are four settings of one loop, and Auto-PGD."""

from dataclasses import dataclass

from robcaps_core import GradientOptions, Plugin, Register, hookimpl, option


@dataclass(frozen=True)
class StartOptions(GradientOptions):
    random_start: bool = option(False, "Start from a random point of the ball.")
    restarts: int = option(1, "Runs for each sample. Those after the first start at random.", minimum=1, maximum=10_000)


@dataclass(frozen=True)
class StepOptions(StartOptions):
    steps: int = option(10, "Gradient steps in each restart.", minimum=1, maximum=1_000_000)
    step_size: float | None = option(None, "A fixed step, in pixel units. It replaces relative_step.", minimum=0)
    relative_step: float | None = option(
        None, "The step as a share of the budget. By default a quarter, or 2.5 / steps if that is more.", minimum=0
    )
    momentum: float = option(0.0, "Decay of the running sum of L1-normalised gradients; 0 for none.", minimum=0)


@dataclass(frozen=True)
class AdaptiveOptions(StartOptions):
    steps: int = option(100, "Gradient steps in each run.", minimum=1, maximum=1_000_000)
    rivals: int = option(
        0, "Aim a run at each of this many of the likeliest wrong classes. Any error still counts.", minimum=0
    )


def _adaptive(name: str, summary: str, **defaults: object) -> Plugin:
    return Plugin(
        "attack", name, summary, f"{__name__}.apgd:AutoPGD", AdaptiveOptions, {"random_start": True} | defaults
    )


def _stepped(name: str, summary: str, **defaults: object) -> Plugin:
    return Plugin("attack", name, summary, f"{__name__}.loop:SteppedAttack", StepOptions, defaults)


ATTACKS = (
    Plugin(
        "attack", "fgsm", "One step of the whole budget (Goodfellow et al.).", f"{__name__}.loop:fgsm", StartOptions
    ),
    _stepped("bim", "Repeated small steps from the clean image (Kurakin et al.)."),
    _stepped("mim", "BIM with momentum (Dong et al.).", momentum=1.0),
    _stepped("pgd", "Projected gradient descent from a random start (Madry et al.).", steps=40, random_start=True),
    _adaptive("apgd", "PGD with momentum, which sets its own step size (Croce and Hein)."),
    _adaptive("apgd-t", "APGD against each of the nine likeliest wrong classes in turn.", rivals=9, objective="dlr"),
)


@hookimpl
def robcaps_register(register: Register) -> None:
    for attack in ATTACKS:
        register(attack)
    summary = "The margin over the scores' spread, so that their scale does not matter."
    register(Plugin("objective", "dlr", summary, f"{__name__}.dlr:LogitRatio"))
    summary = "A steepest step and its projection, under L∞ and L2."
    register(Plugin("kernel", "step-and-project", summary, f"{__name__}.step:StepKernel"))
