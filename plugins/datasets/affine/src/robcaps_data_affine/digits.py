"""MNIST at 40 pixels, and affNIST from its own files or generated."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from robcaps_core import Choice, Dataset, RobcapsError, Split, load_dataset
from robcaps_data_affine import BORDER
from robcaps_data_affine.draws import affnist_transforms, uniform, whole
from robcaps_data_affine.warping import warp
from robcaps_data_files.reading import reading
from robcaps_data_standard import budgets
from robcaps_data_standard.checks import DIGITS, FETCH_AGAIN, class_numbers, read_mat, subset_notes
from robcaps_data_standard.locating import find_folder

_SIDE = 28 + 2 * BORDER
_PUBLISHED = 320_000
_ADDRESS = "https://www.cs.toronto.edu/~tijmen/affNIST/32x/transformed/test.mat.zip"


class Mnist40(Dataset):
    source = "mnist"
    budgets = budgets.DIGITS

    def load(self, split: str) -> Split:
        plain = load_dataset("mnist", split, data_dir=self.root)
        images = functional.pad(plain.images, [BORDER] * 4)
        if split == "train":
            offsets = whole(uniform(len(images), 2, seed=0), -self.options.shift, self.options.shift).long()
            for offset in offsets.unique(dim=0):
                rows = (offsets == offset).all(1)
                images[rows] = images[rows].roll(offset.tolist(), (2, 3))  # only the blank border wraps round
        return Split(images, plain.labels, DIGITS, notes=plain.notes)


class Affnist(Dataset):
    source = "mnist"
    budgets = budgets.DIGITS

    def trains_on(self) -> Choice:
        return Choice("mnist40", shift=self.options.shift)

    def load(self, split: str) -> Split:
        if split == "train":
            return load_dataset(self.trains_on(), split, data_dir=self.root)
        if self.options.images != "generated" and (files := self._official_files()):
            if (self.options.transform_seed, self.options.copies) != (0, 1):
                raise RobcapsError("transform_seed and copies apply to generated digits. Set images=generated too.")
            images, labels = (torch.cat(parts) for parts in zip(*map(_read_official, files), strict=True))
            return Split(images, labels, DIGITS, notes=subset_notes("affNIST's test split", len(labels), _PUBLISHED))
        where = f"Unpack {_ADDRESS} in {self.root / 'affNIST'}"
        if self.options.images == "official":
            raise RobcapsError(f"affNIST is not in {self.root}. {where}.")
        plain = load_dataset(self.trains_on(), split, data_dir=self.root)
        copies, seed = self.options.copies, self.options.transform_seed
        digits = plain.images.repeat(copies, 1, 1, 1)
        note = f"Generated from MNIST with seed {seed}: not the official affNIST. {where} for that."
        images = warp(digits, *affnist_transforms(digits, seed))
        return Split(images, plain.labels.repeat(copies), DIGITS, notes=(note, *plain.notes))

    def _official_files(self) -> list[Path]:
        """`test.mat`, or else the numbered files of `test_batches`, which divide the same digits."""
        routes = ("affNIST/transformed", "affNIST")
        if folder := find_folder(self.root, routes, lambda folder: (folder / "test.mat").is_file()):
            return [folder / "test.mat"]
        routes = ("affNIST/transformed/test_batches", "affNIST/test_batches")
        folder = find_folder(self.root, routes, lambda folder: folder.resolve().name.lower() == "test_batches")
        return sorted(folder.glob("[0-9]*.mat"), key=lambda file: file.stem.zfill(2)) if folder else []


def _read_official(path: Path) -> tuple[Tensor, Tensor]:
    with reading(path, "affNIST's transformed digits", FETCH_AGAIN):
        stored = read_mat(path, "affNISTdata")["affNISTdata"][0, 0]
        columns = stored["image"]  # one image to a column, row by row
        if columns.dtype != "uint8" or len(columns) != _SIDE**2:
            raise ValueError(f"its images are {columns.dtype} of shape {columns.shape}")
        images = torch.from_numpy(columns.T).reshape(-1, 1, _SIDE, _SIDE)
        return images, class_numbers(stored["label_int"], len(images), 10)
