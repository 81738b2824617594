"""Reading the bundled digits."""

from importlib import resources

import numpy
import torch

from robcaps_core import Dataset, Split
from robcaps_mnist5k import BUDGETS


class Mnist5k(Dataset):
    samples = 256
    budgets = BUDGETS
    test_is_training_data_of = "mnist"

    def load(self, split: str) -> Split:
        with resources.files(__package__).joinpath("digits.npz").open("rb") as file, numpy.load(file) as digits:
            images, labels = (torch.from_numpy(digits[f"{split}_{part}"]) for part in ("images", "labels"))
        return Split(images[:, None], labels.long(), class_names=tuple("0123456789"))
