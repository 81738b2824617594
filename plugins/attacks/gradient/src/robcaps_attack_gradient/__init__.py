"""FGSM, BIM, MIM and PGD: four settings of one loop."""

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


def _stepped(name: str, summary: str, **defaults: object) -> Plugin:
    return Plugin("attack", name, summary, f"{__name__}.loop:SteppedAttack", StepOptions, defaults)


ATTACKS = (
    Plugin(
        "attack", "fgsm", "One step of the whole budget (Goodfellow et al.).", f"{__name__}.loop:fgsm", StartOptions
    ),
    _stepped("bim", "Repeated small steps from the clean image (Kurakin et al.)."),
    _stepped("mim", "BIM with momentum (Dong et al.).", momentum=1.0),
    _stepped("pgd", "Projected gradient descent from a random start (Madry et al.).", steps=40, random_start=True),
)


@hookimpl
def robcaps_register(register: Register) -> None:
    for attack in ATTACKS:
        register(attack)
