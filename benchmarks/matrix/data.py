"""The matrix's images. All but CIFAR-10 are made from the bundled digits, so they need no download."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

import robcaps

Labelled = tuple[Tensor, Tensor]

_ALIKE = torch.tensor([3, 5, 8])


def _resized(images: Tensor, side: int) -> Tensor:
    return functional.interpolate(images, (side, side), mode="bilinear", antialias=True).clamp(0, 1)


def _three_digits(images: Tensor, labels: Tensor) -> Labelled:
    kept = torch.isin(labels, _ALIKE)
    return images[kept], torch.searchsorted(_ALIKE, labels[kept])


def _digit_pairs(images: Tensor, labels: Tensor) -> Labelled:
    """The numbers 00 to 99, from each digit without its side margins and a seeded partner."""
    partners = torch.randperm(len(images), generator=torch.Generator().manual_seed(1))
    narrow = images[..., 4:-4]
    return _resized(torch.cat([narrow, narrow[partners]], 3), 32), 10 * labels + labels[partners]


DERIVED: dict[str, Callable[[Tensor, Tensor], Labelled]] = {
    "three-digits": _three_digits,
    "digit-pairs": _digit_pairs,
    "large-digits": lambda images, labels: (_resized(images, 64), labels),
    "colour-digits": lambda images, labels: (_resized(images, 32).repeat(1, 3, 1, 1), labels),
}


def whole(name: str, split: str) -> Labelled:
    if name in DERIVED:
        return DERIVED[name](*whole("mnist-5k", split))
    return robcaps.load_dataset(name, split).tensors()


def draw(name: str, count: int, device: str, split: str = "test") -> Labelled:
    """The images that `robcaps run --samples COUNT` takes. A split that has too few is repeated."""
    images, labels = whole(name, split)
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    chosen = order[torch.arange(count) % len(order)]
    return images[chosen].contiguous().to(device), labels[chosen].to(device)
