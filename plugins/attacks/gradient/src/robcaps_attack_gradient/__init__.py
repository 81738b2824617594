"""FGSM, BIM, MIM and PGD: four settings of one loop."""

from dataclasses import dataclass

from robcaps_core import GradientOptions, Plugin, Register, hookimpl, option


@dataclass(frozen=True)
class StepOptions(GradientOptions):
    steps: int = option(40, "Gradient steps in each restart.", minimum=1, maximum=1_000_000)
    step_size: float | None = option(None, "A fixed step, in pixel units. It replaces relative_step.", minimum=0)
    relative_step: float | None = option(
        None, "The step as a share of the budget. By default a quarter, or 2.5 / steps if that is more.", minimum=0
    )
    random_start: bool = option(True, "Start from a random point of the ball.")
    restarts: int = option(1, "Runs for each sample. Those after the first start at random.", minimum=1, maximum=10_000)
    momentum: float = option(0.0, "Decay of the running sum of L1-normalised gradients; 0 for none.", minimum=0)


def _declare(name: str, summary: str, **defaults: object) -> Plugin:
    return Plugin("attack", name, summary, "robcaps_attack_gradient.loop:SteppedAttack", StepOptions, defaults)


ATTACKS = (
    _declare("fgsm", "One step of the whole budget (Goodfellow et al.).", steps=1, random_start=False),
    _declare("bim", "Repeated small steps from the clean image (Kurakin et al.).", steps=10, random_start=False),
    _declare("mim", "BIM with momentum (Dong et al.).", steps=10, random_start=False, momentum=1.0),
    _declare("pgd", "Projected gradient descent from a random start (Madry et al.)."),
)


@hookimpl
def robcaps_register(register: Register) -> None:
    for attack in ATTACKS:
        register(attack)
