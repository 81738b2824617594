"""The cropped digits of Street View House Numbers."""

import numpy
import torch

from robcaps_core import Dataset, Split
from robcaps_data_files.reading import reading
from robcaps_data_standard import budgets
from robcaps_data_standard.checks import DIGITS, FETCH_AGAIN, class_numbers, read_mat, subset_notes
from robcaps_data_standard.downloading import Download, find_or_download
from robcaps_data_standard.locating import find_folder

_PUBLISHED = {"train": 73_257, "test": 26_032}


class Svhn(Dataset):
    budgets = budgets.PHOTOGRAPHS
    source = "svhn"

    def load(self, split: str) -> Split:
        name = f"{split}_32x32.mat"
        by_hand = f"Put {name} from http://ufldl.stanford.edu/housenumbers/ in {self.root}."
        folder = find_or_download(
            lambda: find_folder(self.root, ["svhn"], lambda folder: (folder / name).is_file()),
            self.root,
            Download("SVHN", {"split": split}, by_hand),
        )
        path = folder / name
        with reading(path, "SVHN's cropped digits", FETCH_AGAIN):
            stored = read_mat(path, "X", "y")
            pixels, digits = stored["X"], stored["y"]
            if pixels.dtype != numpy.uint8 or pixels.shape[:3] != (32, 32, 3):
                raise ValueError(f"its images are {pixels.dtype} of shape {pixels.shape}")
            images = torch.from_numpy(pixels.reshape(32, 32, 3, -1).transpose(3, 2, 0, 1).copy())
            labels = class_numbers(numpy.where(digits == 10, 0, digits), len(images), 10)  # the file calls zero 10
        return Split(
            images, labels, DIGITS, notes=subset_notes(f"SVHN's {split} split", len(labels), _PUBLISHED[split])
        )
