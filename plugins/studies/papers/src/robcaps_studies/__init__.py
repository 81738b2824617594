"""The RobCaps paper and Caramia's thesis, as studies."""

from dataclasses import dataclass

from robcaps_core import Options, Plugin, Register, hookimpl, option


@dataclass(frozen=True)
class ScaleOptions(Options):
    scale: str = option(
        "small",
        "smoke tests the machinery offline, small fits a CPU, and full is for a GPU.",
        choices=("smoke", "small", "full"),
    )


@hookimpl
def robcaps_register(register: Register) -> None:
    summary = "Tables I to VI and Figures 5 to 9 of RobCaps (Marchisio et al.)."
    register(Plugin("study", "robcaps", summary, f"{__name__}.paper:study", ScaleOptions))
    summary = "The accuracies, curves, vote attack and weather patterns of Caramia's thesis."
    register(Plugin("study", "thesis", summary, f"{__name__}.thesis:study", ScaleOptions))
    summary = "The bundled test digits under RobCaps' affine transforms. Trains on mnist-5k."
    register(Plugin("dataset", "affmnist-5k", summary, f"{__name__}.digits:AffineDigits"))
