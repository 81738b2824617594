"""CIFAR-10 and CIFAR-100, in their Python and binary versions."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path

import numpy
import torch
from torch import Tensor

from robcaps_core import Dataset, Split
from robcaps_data_files.reading import reading
from robcaps_data_standard import budgets
from robcaps_data_standard.checks import FETCH_AGAIN, class_numbers, subset_notes
from robcaps_data_standard.downloading import Download, find_or_download
from robcaps_data_standard.locating import find_folder
from robcaps_data_standard.unpickling import as_text, read_pickled_dict

CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

_PUBLISHED = {"train": 50_000, "test": 10_000}
_PIXELS = 3 * 32 * 32


class _Cifar(Dataset):
    budgets = budgets.PHOTOGRAPHS
    mirrors = True
    classes: int
    folders: tuple[str, str]  # of the Python and the binary version
    batches: Mapping[str, tuple[str, ...]]  # the Python version's files; the binary one adds `.bin`
    label_key: str
    label_bytes: int  # before each binary image; the last is the class

    @abstractmethod
    def _class_names(self, folder: Path, is_binary: bool) -> tuple[str, ...]: ...

    def load(self, split: str) -> Split:
        by_hand = (
            f"Unpack cifar-{self.classes}-python.tar.gz or cifar-{self.classes}-binary.tar.gz from "
            f"https://www.cs.toronto.edu/~kriz/cifar.html in {self.root}, which makes {' or '.join(self.folders)}."
        )
        download = Download(f"CIFAR{self.classes}", {"train": split == "train"}, by_hand)
        files = find_or_download(lambda: self._find(split), self.root, download)
        images, labels = (torch.cat(parts) for parts in zip(*map(self._read_batch, files), strict=True))
        names = self._class_names(files[0].parent, files[0].suffix == ".bin")
        notes = subset_notes(f"CIFAR-{self.classes}'s {split} split", len(labels), _PUBLISHED[split])
        return Split(images, labels, names, notes=notes)

    def _find(self, split: str) -> list[Path] | None:
        """A whole version if there is one, or else a part of one, so that the missing file gets named."""
        routes = [f"{self.name}/{folder}" for folder in self.folders] + [self.name]
        for enough in (all, any):
            for suffix in (".bin", ""):
                names = [name + suffix for name in self.batches[split]]
                holds_it = lambda folder: enough((folder / name).is_file() for name in names)  # noqa: B023, E731
                if folder := find_folder(self.root, routes, holds_it):
                    return [folder / name for name in names]
        return None

    def _read_batch(self, path: Path) -> tuple[Tensor, Tensor]:
        with reading(path, f"a batch of CIFAR-{self.classes}", FETCH_AGAIN):
            if path.suffix == ".bin":
                content, record = numpy.fromfile(path, numpy.uint8), self.label_bytes + _PIXELS
                if not len(content) or len(content) % record:
                    raise ValueError(f"its {len(content):,} bytes are not whole records of {record:,}")
                records = content.reshape(-1, record)
                pixels, labels = records[:, self.label_bytes :], records[:, self.label_bytes - 1]
            else:
                batch = read_pickled_dict(path)
                pixels, labels = batch["data"], batch[self.label_key]
                if pixels.dtype != numpy.uint8 or pixels.shape[1:] != (_PIXELS,):
                    raise ValueError(f"its data is {pixels.dtype} of shape {pixels.shape}")
            images = torch.from_numpy(pixels.copy()).view(-1, 3, 32, 32)
            return images, class_numbers(labels, len(images), self.classes)


class Cifar10(_Cifar):
    source = "cifar10"
    classes = 10
    folders = ("cifar-10-batches-py", "cifar-10-batches-bin")
    batches = {"train": tuple(f"data_batch_{number}" for number in range(1, 6)), "test": ("test_batch",)}
    label_key = "labels"
    label_bytes = 1

    def _class_names(self, folder: Path, is_binary: bool) -> tuple[str, ...]:
        return CIFAR10_CLASSES


class Cifar100(_Cifar):
    source = "cifar100"
    classes = 100
    folders = ("cifar-100-python", "cifar-100-binary")
    batches = {"train": ("train",), "test": ("test",)}
    label_key = "fine_labels"
    label_bytes = 2

    def _class_names(self, folder: Path, is_binary: bool) -> tuple[str, ...]:
        path = folder / ("fine_label_names.txt" if is_binary else "meta")
        with reading(path, "the class names of CIFAR-100", FETCH_AGAIN):
            names = path.read_bytes().split() if is_binary else read_pickled_dict(path)["fine_label_names"]
            if len(names) != self.classes:
                raise ValueError(f"it has {len(names)} names")
            return tuple(map(as_text, names))
