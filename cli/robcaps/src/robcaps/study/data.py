"""A study's data: resized where it asks, and kept in memory a few splits at a time."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from robcaps.study.grid import Data, identify
from robcaps.study.recent import Recent
from robcaps_core.datasets import load_dataset
from robcaps_core.errors import RobcapsError
from robcaps_core.interfaces.dataset import Split
from robcaps_core.storage import PathLike, disk_is_full

_SPLITS_KEPT = 4
_IMAGES_AT_ONCE = 256
_MOST_BYTES = 2**33


class UnavailableError(RobcapsError):
    """A data set that is absent, or cannot be read."""


class Library:
    def __init__(self, data_dir: PathLike | None) -> None:
        self.data_dir = data_dir
        self._splits: Recent[Split] = Recent(_SPLITS_KEPT)
        self._digests: dict[str, str] = {}
        self._unavailable: dict[str, str] = {}

    def split(self, data: Data, name: str) -> Split:
        return self._splits.get(identify([data, name]), lambda: self._unchanged(data, name))

    def training_digest(self, data: Data) -> str:
        self.split(data, "train")
        return self._digests[identify([data, "train"])]

    def _unchanged(self, data: Data, name: str) -> Split:
        """The cells' keys were made from the first reading."""
        split = self._load(data, name)
        digest = split.digest()
        if self._digests.setdefault(identify([data, name]), digest) != digest:
            raise RobcapsError(f"{data.choice.name} changed during the study. Repeat the command.")
        return split

    def _load(self, data: Data, name: str) -> Split:
        key = identify([data.choice, name])
        if key not in self._unavailable:  # each try may wait for a download
            try:
                split = load_dataset(data.choice, name, data_dir=self.data_dir)
            except RobcapsError as error:
                if disk_is_full(error):
                    raise
                self._unavailable[key] = str(error)
            else:
                return _resized(split, data.resize) if data.resize else split
        raise UnavailableError(self._unavailable[key])


def _resized(split: Split, side: int) -> Split:
    channels, height, width = split.shape
    if (height, width) == (side, side):
        return split
    if len(split) * channels * side**2 > _MOST_BYTES:
        raise RobcapsError(f"{len(split):,} images of {side} pixels would fill the memory. Lower resize.")
    images = torch.empty(len(split), channels, side, side, dtype=split.images.dtype)
    for start in range(0, len(split), _IMAGES_AT_ONCE):
        rows = slice(start, start + _IMAGES_AT_ONCE)
        images[rows] = _interpolated(split.stored(rows), side)
    note = f"Resized from {height}×{width} to {side}×{side} pixels before the attack."
    plain = Split(images, split.labels, split.class_names, split.groups, (*split.notes, note))
    return replace(plain, name=split.name, dataset=split.dataset)


def _interpolated(images: Tensor, side: int) -> Tensor:
    resized = functional.interpolate(images.float(), (side, side), mode="bilinear", antialias=True)
    return resized.round() if images.dtype == torch.uint8 else resized.clamp(0, 1)
