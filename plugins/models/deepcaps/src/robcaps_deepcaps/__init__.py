"""DeepCaps (Rajasegaran et al.)."""

from dataclasses import dataclass

from robcaps_core import Options, Plugin, Register, hookimpl, option


@dataclass(frozen=True)
class DeepCapsOptions(Options):
    resolution: int | None = option(None, "Resize images to this side inside the model.", minimum=8, maximum=256)


@hookimpl
def robcaps_register(register: Register) -> None:
    target = "robcaps_deepcaps.model:DeepCaps"
    summary = "Four residual cells of convolutional capsules, the last with 3D routing."
    register(Plugin("model", "deepcaps", summary, target, DeepCapsOptions, routing="3d"))
    summary = "DeepCaps that enlarges its input to 64 pixels, as the papers do for CIFAR-10 and SVHN."
    register(Plugin("model", "deepcaps-64", summary, target, DeepCapsOptions, {"resolution": 64}, routing="3d"))
