"""The data set behind any path."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from robcaps_core import RobcapsError, Split
from robcaps_data_files import TEST_SHARE, FilesOptions
from robcaps_data_files.archives import Array, read_archive
from robcaps_data_files.arrays import select_images
from robcaps_data_files.classes import number_as_imagenet, number_classes
from robcaps_data_files.folders import list_folder
from robcaps_data_files.forms import form_by_options, survey
from robcaps_data_files.listing import Listing, Sample
from robcaps_data_files.mapped import decoded_split
from robcaps_data_files.one_pass import OnePass
from robcaps_data_files.splitting import HeldOutDataset, split_note, stratified
from robcaps_data_files.tables import list_table

_WHAT_IS_READ = "Give --dataset a folder of class folders, a CSV of file and label, or an .npz file."


class Files(HeldOutDataset):
    options: FilesOptions

    def __init__(self, root: Path, options: FilesOptions) -> None:
        if not options.path:
            raise RobcapsError(f"The data set 'files' needs a path. {_WHAT_IS_READ}")
        self._path = Path(options.path).expanduser().resolve()
        super().__init__(root, options, str(self._path))
        self.mirrors = options.mirrors

    def load(self, split: str) -> Split:
        listing, arrays = self._list()
        options = self.options
        classes = number_as_imagenet(listing) if options.is_imagenet else number_classes(listing, options.classes)
        labels = [classes.numbers[sample.label] for sample in listing.samples]
        chosen, split_notes = self._choose(listing.samples, labels, split)
        labels = [labels[position] for position in chosen]
        if arrays:
            images, notes = select_images(self._path, arrays, chosen, options)
            loaded = Split(images, torch.tensor(labels, dtype=torch.int64))
        else:
            files = [sample.file for sample in listing.samples]
            wanted = [files[position] for position in chosen]
            reader = OnePass(wanted, options)
            form, notes = form_by_options(survey(self._path, files, reader.headers), options)
            loaded = decoded_split(self._path, split, wanted, labels, form, reader.pixels)
        return replace(loaded, class_names=classes.names, notes=(*split_notes, *notes, *classes.notes, *listing.notes))

    def _list(self) -> tuple[Listing, list[Array]]:
        suffix = self._path.suffix.lower()
        if not self._path.exists():
            raise RobcapsError(f"There is no data set at {self._path}: the path does not exist.")
        if self._path.is_dir():
            return list_folder(self._path), []
        if suffix == ".npz":
            return read_archive(self._path)
        if suffix in (".csv", ".tsv", ".txt"):
            return list_table(self._path, self.options), []
        unpack = " Unpack it first." if suffix in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar") else ""
        raise RobcapsError(f"Cannot read {self._path} as a data set.{unpack} {_WHAT_IS_READ}")

    def _choose(self, samples: Sequence[Sample], labels: Sequence[int], split: str) -> tuple[list[int], list[str]]:
        """The positions in `split`: by the collection's own splits where it has one to test on."""
        stated, share = {sample.split for sample in samples}, self.options.test_share
        tested = next((name for name in ("test", "val") if name in stated), None)
        if tested is None:
            share = 1 if self.options.is_imagenet and share == TEST_SHARE else share
            if split == "train" and share == 1:
                raise RobcapsError(
                    "Every image is a test image, so there is nothing to train on. "
                    "Give --weights, or a lower dataset.test_share."
                )
            if not (chosen := stratified([sample.key for sample in samples], labels, share, split)):
                raise RobcapsError(
                    f"Each class of {self._path} has one image, which leaves none to test on. "
                    "For weights that were trained elsewhere, add --set dataset.test_share=1."
                )
            return chosen, [split_note(share)]
        if share != TEST_SHARE and not (share == 1 and stated == {tested}):
            raise RobcapsError(f"{self._path} has a {tested} split of its own, so test_share does not apply. Drop it.")
        if split == "train" and "train" not in stated:
            raise RobcapsError(f"{self._path} has no train split. Add one, or give --weights.")
        notes = []
        if "val" in stated:
            notes.append(f"The validation images {'are the test split' if tested == 'val' else 'are not used'}.")
        wanted = tested if split == "test" else "train"
        return [position for position, sample in enumerate(samples) if sample.split == wanted], notes
