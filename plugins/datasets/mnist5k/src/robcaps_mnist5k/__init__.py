"""5,000 real MNIST digits, bundled so that robcaps works offline."""

from robcaps_core import Plugin, Register, hookimpl

BUDGETS = {"linf": (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3), "l2": (0.5, 1.0, 1.5, 2.0, 3.0, 4.0)}


@hookimpl
def robcaps_register(register: Register) -> None:
    summary = "5,000 MNIST digits, bundled: 4,000 to train on and 1,000 to test."
    register(Plugin("dataset", "mnist-5k", summary, "robcaps_mnist5k.dataset:Mnist5k"))
