"""The published data sets of the thesis and of RobCaps."""

from dataclasses import dataclass

from robcaps_core import Options, Plugin, Register, hookimpl, option
from robcaps_data_files import LONGEST_SIDE, HeldOutOptions


@dataclass(frozen=True)
class ResizedOptions(Options):
    size: int = option(32, "Side that the images are resized to.", minimum=1, maximum=LONGEST_SIDE)


@dataclass(frozen=True)
class ResizedHeldOutOptions(ResizedOptions, HeldOutOptions):
    pass


@dataclass(frozen=True)
class CinicOptions(Options):
    test_folder: str = option("valid", "The third to test on; the thesis uses valid.", choices=("valid", "test"))


_SETS: tuple[tuple[str, str, type[Options], str], ...] = (
    ("mnist", "idx:Mnist", Options, "Handwritten digits, 28×28 grey."),
    ("fashion-mnist", "idx:FashionMnist", Options, "Clothes in 10 classes, 28×28 grey."),
    ("cifar10", "cifar:Cifar10", Options, "Photographs in 10 classes, 32×32."),
    ("cifar100", "cifar:Cifar100", Options, "Photographs in 100 classes, 32×32."),
    ("svhn", "svhn:Svhn", Options, "Digits of house numbers, 32×32."),
    ("gtsrb", "gtsrb:Gtsrb", ResizedOptions, "German traffic signs in 43 classes, resized to 32×32."),
    ("cinic10", "cinic:Cinic10", CinicOptions, "CIFAR-10 extended from ImageNet, 32×32. Manual download."),
    ("mlrsnet", "thesis:Mlrsnet", ResizedHeldOutOptions, "Satellite scenes in 46 classes. Manual download."),
    ("covid-cxr", "thesis:CovidCxr", ResizedHeldOutOptions, "Grey chest X-rays in 3 classes. Manual download."),
    ("covid-enh", "thesis:CovidEnh", ResizedHeldOutOptions, "The same X-rays, enhanced to colour. Manual download."),
)


@hookimpl
def robcaps_register(register: Register) -> None:
    for name, target, options, summary in _SETS:
        register(Plugin("dataset", name, summary, f"{__name__}.{target}", options))
