"""The data set contract."""

import functools
import hashlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from robcaps_core.fingerprints import tensor_hash
from robcaps_core.options import Choice

_MOST_VALUES_SAMPLED = 2**24


@dataclass(frozen=True)
class Split:
    """Images (N, C, H, W), as uint8 or as floats in [0, 1], with their labels (N,)."""

    images: Tensor
    labels: Tensor
    class_names: tuple[str, ...] = ()
    groups: Tensor | None = None  # near-identical images share a group, which validation never divides
    notes: tuple[str, ...] = ()  # what a reader of any figure must know, such as "generated" or "a subset"
    name: str = ""  # this and `dataset` are filled in by `load_dataset`
    dataset: "Dataset | None" = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, int, int]:
        _, channels, height, width = self.images.shape
        return channels, height, width

    def batch(self, indices: Tensor | slice, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
        """The chosen samples, as float32 images in [0, 1] and int64 labels."""
        return as_floats(self.stored(indices).to(device)), self.labels[indices].to(device, torch.int64)

    def stored(self, indices: Tensor | slice) -> Tensor:
        """The chosen images as they are kept. Every read goes through here, so a subclass can manage memory."""
        return self.images[indices]

    def digest(self, indices: Tensor | None = None) -> str:
        """SHA-256 of the chosen samples, or of all."""
        chosen = torch.arange(len(self)) if indices is None else indices
        columns = [column[chosen] for column in (self.labels, self.groups) if column is not None]
        return tensor_hash(itertools.chain(map(self.stored, chosen.split(256)), columns))

    def image_hashes(self, indices: Tensor) -> list[int]:
        """A hash of each chosen image at 8 bits. It has six bytes, so that any JSON reader holds it exactly."""
        hashes = []
        for chunk in indices.split(256):
            stored = self.stored(chunk).cpu()
            levels = stored if stored.dtype == torch.uint8 else (stored.float() * 255).round().byte()
            hashes += [int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:6]) for image in levels.numpy()]
        return hashes

    @functools.cached_property
    def sampled_hashes(self) -> list[int]:
        """Those of a seeded draw. Each call of the API makes its own `Split`, so an edit of the images is seen."""
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))
        return self.image_hashes(order[: max(256, _MOST_VALUES_SAMPLED // math.prod(self.shape))])

    def tensors(self) -> tuple[Tensor, Tensor]:
        """The whole split, as float32 images in [0, 1] and int64 labels."""
        return self.batch(slice(None))


def as_floats(images: Tensor) -> Tensor:
    return images.float().div_(255) if images.dtype == torch.uint8 else images.float()


class Dataset(ABC):
    """A source of `train` and `test` splits. Its target is called as `target(root, options)`."""

    name: str = ""  # this and `choice` are filled in by `load_dataset`
    choice: Choice
    samples: int = 1000  # how many are evaluated by default
    budgets: Mapping[str, Sequence[float]] = {}  # a default sweep for each threat model
    mirrors: bool = False  # whether a horizontal flip keeps the label
    source: str = ""  # the collection that its training images come from, where other sets draw on it too
    test_is_training_data_of: str = ""  # a `source` whose training images include this set's test split

    def __init__(self, root: Path, options: Any) -> None:
        self.root = root
        self.options = options

    @abstractmethod
    def load(self, split: str) -> Split:
        """Read `train` or `test`."""

    def trains_on(self) -> Choice | None:
        """The data set that models for this one are trained on, where that is another."""
        return None
