"""The Square attack (Andriushchenko et al.)."""

from dataclasses import dataclass

from robcaps_core import AttackOptions, Plugin, Register, hookimpl, option


@dataclass(frozen=True)
class SquareOptions(AttackOptions):
    norm: str = option("linf", "The ball that bounds the perturbation.", choices=("linf", "l2"))
    queries: int = option(5000, "The most queries for one sample.", minimum=1, maximum=10_000_000)
    first_area: float = option(0.8, "The first squares' share of the image.", minimum=0, maximum=1)


@hookimpl
def robcaps_register(register: Register) -> None:
    summary = "Random search over square patches, from scores alone (Andriushchenko et al.)."
    register(Plugin("attack", "square", summary, f"{__name__}.attack:SquareAttack", SquareOptions))
