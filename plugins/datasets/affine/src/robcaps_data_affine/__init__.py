"""Test sets under affine transforms, each with the plain twin that its models are trained on."""

from dataclasses import dataclass

from robcaps_core import Options, Plugin, Register, hookimpl, option

BORDER = 6  # from MNIST's 28 pixels to affNIST's 40


@dataclass(frozen=True)
class Mnist40Options(Options):
    shift: int = option(BORDER, "Pixels that a training digit may lie off centre.", minimum=0, maximum=BORDER)


@dataclass(frozen=True)
class GeneratedOptions(Options):
    transform_seed: int = option(0, "Seed of the transforms.", minimum=0, maximum=2**32 - 1)
    copies: int = option(1, "Transforms of each test image.", minimum=1, maximum=32)


@dataclass(frozen=True)
class AffnistOptions(GeneratedOptions, Mnist40Options):
    images: str = option("auto", "auto is official where its files are.", choices=("auto", "official", "generated"))


@dataclass(frozen=True)
class TwinOptions(GeneratedOptions):
    fill: str = option("black", "What shows where the image has moved away.", choices=("black", "edge"))


_SETS: tuple[tuple[str, str, type[Options], str], ...] = (
    ("mnist40", "digits:Mnist40", Mnist40Options, "MNIST on a 40×40 canvas, to train models for affnist."),
    ("affnist", "digits:Affnist", AffnistOptions, "MNIST's test digits under affine transforms. Trains on mnist40."),
    ("affcifar", "twins:Affcifar", TwinOptions, "CIFAR-10's test images under affine transforms. Trains on cifar10."),
    ("affgtsrb", "twins:Affgtsrb", TwinOptions, "GTSRB's test images under affine transforms. Trains on gtsrb."),
)


@hookimpl
def robcaps_register(register: Register) -> None:
    for name, target, options, summary in _SETS:
        register(Plugin("dataset", name, summary, f"{__name__}.{target}", options))
