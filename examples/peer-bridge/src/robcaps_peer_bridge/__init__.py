"""Foolbox's and torchattacks' attacks, under robcaps' sweeps and verdict."""

from dataclasses import dataclass

import robcaps

ROBCAPS_API = 1


@dataclass(frozen=True)
class PeerOptions(robcaps.AttackOptions):
    method: str = robcaps.option("", "The class's name in that toolkit. By default its PGD for the norm.")
    norm: str = robcaps.option("linf", "The ball that bounds the perturbation.", choices=("linf", "l2"))
    steps: int | None = robcaps.option(None, "Its steps. By default the toolkit's.", minimum=1, maximum=1_000_000)
    arguments: tuple[str, ...] = robcaps.option((), "Its other arguments, as in random_start=False,alpha=2/255.")


@robcaps.hookimpl
def robcaps_register(register: robcaps.Register) -> None:
    # A module for each, so that one toolkit's absence leaves the other usable.
    for name, title in (("foolbox", "Foolbox"), ("torchattacks", "Torchattacks")):
        summary = f"An L∞ or L2 attack from {name}, chosen by the option method."
        register(robcaps.Plugin("attack", name, summary, f"{__name__}.{name}_attack:{title}", PeerOptions))
