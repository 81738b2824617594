"""The German Traffic Sign Recognition Benchmark, in torchvision's layout and the publisher's."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy
import torch

from robcaps_core import Dataset, RobcapsError, Split
from robcaps_data_files.decoding import Form, is_image_name
from robcaps_data_files.mapped import decoded_split
from robcaps_data_files.reading import reading
from robcaps_data_files.walking import files_under, subfolders
from robcaps_data_standard import ResizedOptions, budgets
from robcaps_data_standard.checks import FETCH_AGAIN, class_numbers, subset_notes
from robcaps_data_standard.downloading import Download, find_or_download
from robcaps_data_standard.locating import find_folder

CLASSES = (
    *(f"speed limit {speed}" for speed in (20, 30, 50, 60, 70, 80)),
    *("end of speed limit 80", "speed limit 100", "speed limit 120", "no overtaking", "no overtaking by lorries"),
    *("priority at next junction", "priority road", "give way", "stop", "no vehicles", "no lorries", "no entry"),
    *("danger", "bend to the left", "bend to the right", "double bend", "uneven road", "slippery road"),
    *("road narrows on the right", "road works", "traffic signals", "pedestrians", "children", "cyclists"),
    *("ice or snow", "wild animals", "end of all restrictions", "turn right ahead", "turn left ahead", "ahead only"),
    *("ahead or right", "ahead or left", "keep right", "keep left", "roundabout", "end of no overtaking"),
    "end of no overtaking by lorries",
)

_ADDRESS = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/"
_PUBLISHED = {"train": 39_209, "test": 12_630}
_ROUTES = {
    "train": ("gtsrb/GTSRB/Final_Training/Images", "gtsrb/GTSRB/Training"),
    "test": ("gtsrb/GTSRB/Final_Test/Images",),
}
_ARCHIVES = {
    "train": "GTSRB_Final_Training_Images.zip",
    "test": "GTSRB_Final_Test_Images.zip and GTSRB_Final_Test_GT.zip",
}
_ANSWERS = "GT-final_test.csv"


class Gtsrb(Dataset):
    source = "gtsrb"

    def __init__(self, root: Path, options: ResizedOptions) -> None:
        super().__init__(root, options)
        self.budgets = budgets.at_side(budgets.SIGNS, options.size)

    def load(self, split: str) -> Split:
        is_train = split == "train"
        folder = find_or_download(
            lambda: find_folder(self.root, _ROUTES[split], _holds_classes if is_train else _holds_test_images),
            self.root,
            Download("GTSRB", {"split": split}, f"Unpack {_ARCHIVES[split]} from {_ADDRESS} in {self.root / 'gtsrb'}."),
        )
        files, labels = _training_files(folder) if is_train else _test_files(folder)
        return replace(
            decoded_split(folder, split, files, labels, Form(3, self.options.size, self.options.size)),
            class_names=CLASSES,
            groups=_tracks(files, labels) if is_train else None,
            notes=subset_notes(f"GTSRB's {split} split", len(files), _PUBLISHED[split]),
        )


def _class_folders(folder: Path) -> list[Path]:
    return [part for part in subfolders(folder) if len(part.name) == 5 and part.name.isdecimal()]


def _holds_classes(folder: Path) -> bool:
    return bool(_class_folders(folder))


def _holds_test_images(folder: Path) -> bool:
    return any(folder.glob("?????.ppm"))


def _training_files(folder: Path) -> tuple[list[str], list[int]]:
    files, labels = [], []
    for part in _class_folders(folder):
        if int(part.name) >= len(CLASSES):
            raise RobcapsError(f"{part} is not a class of GTSRB, whose last is {len(CLASSES) - 1:05}. Remove it.")
        images = list(filter(is_image_name, files_under(part)))
        files += images
        labels += [int(part.name)] * len(images)
    return files, labels


def _tracks(files: list[str], labels: list[int]) -> torch.Tensor:
    """Files are named TRACK_FRAME, and track numbers start again in each class."""
    tracks = [f"{label} {Path(file).stem.partition('_')[0]}" for file, label in zip(files, labels, strict=True)]
    return torch.from_numpy(numpy.unique(tracks, return_inverse=True)[1])


def _test_files(folder: Path) -> tuple[list[str], list[int]]:
    places = [folder, *folder.absolute().parents[:3]]  # the labels come in an archive of their own
    path = next((place / _ANSWERS for place in places if (place / _ANSWERS).is_file()), None)
    if path is None:
        raise RobcapsError(
            f"The labels of GTSRB's test images are missing. Put {_ANSWERS}, from "
            f"{_ADDRESS}GTSRB_Final_Test_GT.zip, in {folder}."
        )
    with reading(path, "GTSRB's test labels", FETCH_AGAIN), path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=";", skipinitialspace=True))
        labels = class_numbers([int(row["ClassId"]) for row in rows], len(rows), len(CLASSES))
        return [str(folder / row["Filename"]) for row in rows], labels.tolist()
