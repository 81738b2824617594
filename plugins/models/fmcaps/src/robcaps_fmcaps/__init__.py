"""FMCaps (Zhao et al.)."""

from robcaps_core import Plugin, Register, hookimpl


@hookimpl
def robcaps_register(register: Register) -> None:
    summary = "A deep, narrow ResNet, and three capsule layers with FM agreement."
    register(Plugin("model", "fmcaps", summary, "robcaps_fmcaps.model:FmCaps", routing="fm"))
