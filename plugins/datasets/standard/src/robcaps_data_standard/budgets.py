"""Default sweeps for grey drawings and digits, and for photographs."""

from collections.abc import Mapping, Sequence

import robcaps_mnist5k

Budgets = Mapping[str, Sequence[float]]

DIGITS: Budgets = robcaps_mnist5k.BUDGETS
CLOTHES: Budgets = {"linf": (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.2), "l2": (0.25, 0.5, 1.0, 1.5, 2.0, 3.0)}
PHOTOGRAPHS: Budgets = {"linf": [n / 255 for n in (0.25, 0.5, 1, 2, 4, 8)], "l2": (0.0625, 0.125, 0.25, 0.5, 1.0)}
SIGNS: Budgets = {"linf": [n / 255 for n in (0.5, 1, 2, 4, 8, 16)], "l2": (0.125, 0.25, 0.5, 1.0, 2.0)}


def at_side(budgets: Budgets, side: int) -> Budgets:
    """A sweep for 32 pixels, for another side: the same change to each pixel has an L2 norm that grows with it."""
    return {**budgets, "l2": [budget * side / 32 for budget in budgets["l2"]]}
