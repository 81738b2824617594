"""MNIST and Fashion-MNIST, in the IDX format."""

import gzip
import math
import struct
from pathlib import Path

import numpy
import torch

from robcaps_core import Dataset, RobcapsError, Split
from robcaps_data_files.reading import reading
from robcaps_data_standard import budgets
from robcaps_data_standard.checks import DIGITS, FETCH_AGAIN, Array, class_numbers, subset_notes
from robcaps_data_standard.downloading import Download, find_or_download
from robcaps_data_standard.locating import find_folder

_PUBLISHED = {"train": 60_000, "test": 10_000}
_MOST_IMAGES = 1_000_000
_UNSIGNED_BYTES = 0x800
# The two sets share their file names and shapes, so only their first labels tell them apart.
_OPENINGS = {"MNIST": ("5041921314", "7210414959"), "FashionMNIST": ("9003027255", "9211614657")}


class _IdxDataset(Dataset):
    title: str  # torchvision's name for the class and its folder
    address: str
    class_names: tuple[str, ...]

    def load(self, split: str) -> Split:
        prefix = "train" if split == "train" else "t10k"
        names = (f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte")
        by_hand = f"Put {names[0]}.gz and {names[1]}.gz from {self.address} in {self.root / self.title / 'raw'}."
        routes = (f"{self.title}/raw", self.title, self.name)
        folder = find_or_download(
            lambda: find_folder(self.root, routes, lambda folder: any(_file(folder, name) for name in names)),
            self.root,
            Download(self.title, {"train": split == "train"}, by_hand),
        )
        image_file, label_file = (_file(folder, name) or folder / name for name in names)
        with reading(image_file, "IDX images", FETCH_AGAIN):
            images = torch.from_numpy(_read_idx(image_file, (28, 28)))[:, None]
        with reading(label_file, "IDX labels", FETCH_AGAIN):
            labels = class_numbers(_read_idx(label_file, ()), len(images), 10)
        for title, openings in _OPENINGS.items():
            if title != self.title and "".join(map(str, labels[:10].tolist())) in openings:
                raise RobcapsError(f"{label_file} belongs to {title}, not {self.title}. Choose another data folder.")
        notes = subset_notes(f"{self.title}'s {split} split", len(labels), _PUBLISHED[split])
        return Split(images, labels, self.class_names, notes=notes)


class Mnist(_IdxDataset):
    title = "MNIST"
    address = "https://ossci-datasets.s3.amazonaws.com/mnist/"
    class_names = DIGITS
    budgets = budgets.DIGITS
    source = "mnist"


class FashionMnist(_IdxDataset):
    title = "FashionMNIST"
    address = "https://github.com/zalandoresearch/fashion-mnist"
    class_names = (
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    )
    budgets = budgets.CLOTHES
    mirrors = True
    source = "fashion-mnist"


def _file(folder: Path, name: str) -> Path | None:
    spellings = (name, f"{name}.gz", name.replace("-idx", ".idx"))  # the last is the name stored inside the archive
    return next((folder / spelling for spelling in spellings if (folder / spelling).is_file()), None)


def _read_idx(path: Path, item_shape: tuple[int, ...]) -> Array:
    with path.open("rb") as stored:
        file = gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(b"\x1f\x8b") else stored
        axes = 1 + len(item_shape)
        magic, count, *shape = struct.unpack(f">{1 + axes}I", file.read(4 * (1 + axes)))
        if magic != _UNSIGNED_BYTES + axes or tuple(shape) != item_shape:
            raise ValueError("its header describes something else")
        if count > _MOST_IMAGES:
            raise ValueError(f"it claims {count:,} items, and the limit is {_MOST_IMAGES:,}")
        size = count * math.prod(item_shape)
        content = bytearray()  # in parts, since one read would first allocate all that the header claims
        while len(content) <= size and (part := file.read(2**24)):
            content += part
    if len(content) != size:
        raise ValueError(f"its length does not fit the {count:,} items that its header claims")
    return numpy.frombuffer(content, numpy.uint8).reshape(count, *item_shape)
