"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge)."""

from robcaps_core import Plugin, Register, hookimpl


@hookimpl
def robcaps_register(register: Register) -> None:
    summary = "Four convolutions, 16 primary capsules and self-attention routing."
    target = "robcaps_efficient_capsnet.model:EfficientCapsNet"
    register(Plugin("model", "efficient-capsnet", summary, target, routing="self-attention"))
