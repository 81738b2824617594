"""YaoCaps: the capsule network of Yao-Hung Hubert Tsai et al."""

from dataclasses import dataclass

from robcaps_core import Options, Plugin, Register, hookimpl, option


@dataclass(frozen=True)
class YaoCapsOptions(Options):
    form: str = option(
        "auto",
        "cifar10 has 4×4 poses; cifar100 has 6×6 poses and one more dense layer, and is auto's from 100 classes.",
        choices=("auto", "cifar10", "cifar100"),
    )


@hookimpl
def robcaps_register(register: Register) -> None:
    summary = "A ResNet backbone, and capsule layers that route concurrently by inverted attention."
    target = "robcaps_yaocaps.model:YaoCaps"
    register(Plugin("model", "yaocaps", summary, target, YaoCapsOptions, routing="inverted-attention"))
