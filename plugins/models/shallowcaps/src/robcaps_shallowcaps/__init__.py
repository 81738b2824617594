"""ShallowCaps: the capsule network of Sabour, Frosst and Hinton."""

from dataclasses import dataclass

from robcaps_core import Options, Plugin, Register, hookimpl, option


@dataclass(frozen=True)
class ShallowCapsOptions(Options):
    filters: int = option(256, "Filters of the first convolution.", minimum=1, maximum=4096)
    batch_norm: bool = option(False, "Normalise after the first convolution's ReLU.")


@hookimpl
def robcaps_register(register: Register) -> None:
    target = "robcaps_shallowcaps.model:ShallowCaps"
    summary = "A convolution, primary capsules and class capsules."
    register(Plugin("model", "shallowcaps", summary, target, ShallowCapsOptions, routing="dynamic"))
    summary, wide = (
        "ShallowCaps with 1,024 filters and batch norm, from the thesis.",
        {"filters": 1024, "batch_norm": True},
    )
    register(Plugin("model", "shallowcaps-1024", summary, target, ShallowCapsOptions, wide, routing="dynamic"))
