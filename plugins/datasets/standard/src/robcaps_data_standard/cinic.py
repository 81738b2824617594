"""CINIC-10, from its class folders."""

from dataclasses import replace

from robcaps_core import Dataset, RobcapsError, Split
from robcaps_data_files.decoding import Form, is_image_name
from robcaps_data_files.mapped import decoded_split
from robcaps_data_files.walking import files_under
from robcaps_data_standard import budgets
from robcaps_data_standard.checks import subset_notes
from robcaps_data_standard.cifar import CIFAR10_CLASSES
from robcaps_data_standard.locating import find_folder

_PUBLISHED = 90_000  # in each third


class Cinic10(Dataset):
    budgets = budgets.PHOTOGRAPHS
    mirrors = True
    # Both other thirds hold training images of CIFAR-10. The training third holds none of CIFAR-10's test images.
    source = "cinic10"
    test_is_training_data_of = "cifar10"

    def load(self, split: str) -> Split:
        third = "train" if split == "train" else self.options.test_folder
        base = find_folder(
            self.root,
            ("CINIC-10", "cinic10"),
            lambda folder: all((folder / third / name).is_dir() for name in CIFAR10_CLASSES),
        )
        if base is None:
            raise RobcapsError(
                f"CINIC-10 is not in {self.root}. Download CINIC-10.tar.gz from "
                f"https://datashare.is.ed.ac.uk/handle/10283/3192 and unpack it so that each of the 10 classes "
                f"has a folder such as {self.root / 'CINIC-10' / third / 'airplane'}."
            )
        classes = [list(filter(is_image_name, files_under(base / third / name))) for name in CIFAR10_CLASSES]
        files = [file for members in classes for file in members]
        labels = [label for label, members in enumerate(classes) for _ in members]
        notes = subset_notes(f"CINIC-10's {third} folder", len(files), _PUBLISHED)
        if third == "valid":
            notes += ("Tested on CINIC-10's valid folder, as in the thesis; dataset.test_folder=test takes the other.",)
        loaded = decoded_split(base, third, files, labels, Form(3, 32, 32))
        return replace(loaded, class_names=CIFAR10_CLASSES, notes=notes)
