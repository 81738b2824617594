"""The thesis's high-resolution sets, which are downloaded by hand and have no split: MLRSNet and COVID-Ti."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path

from robcaps_core import RobcapsError, Split
from robcaps_data_files.decoding import is_image_name
from robcaps_data_files.forms import choose_form, survey
from robcaps_data_files.mapped import decoded_split
from robcaps_data_files.splitting import HeldOutDataset, split_note, stratified
from robcaps_data_files.walking import composed, files_under, subfolders
from robcaps_data_standard import ResizedHeldOutOptions, budgets
from robcaps_data_standard.checks import subset_notes
from robcaps_data_standard.locating import find_folder


class _ClassFolders(HeldOutDataset):
    title: str
    address: str
    routes: tuple[str, ...]  # the first is the one to recommend
    layout: str
    classes: int
    channels: int
    published: int

    def __init__(self, root: Path, options: ResizedHeldOutOptions) -> None:
        super().__init__(root, options, self.title)
        self.budgets = budgets.at_side(budgets.PHOTOGRAPHS, options.size)

    @abstractmethod
    def _class_folders(self, folder: Path) -> dict[str, Path]:
        """The classes found there, in order. Empty when the folder is not this data set's."""

    def load(self, split: str) -> Split:
        folder = find_folder(self.root, self.routes, lambda folder: bool(self._class_folders(folder)))
        if folder is None:
            raise RobcapsError(
                f"{self.title} is not in {self.root}. Download it from {self.address} and unpack it so that "
                f"{self.root / self.routes[0]} holds {self.layout}."
            )
        found = self._class_folders(folder).items()
        classes = {name: files for name, part in found if (files := list(filter(is_image_name, files_under(part))))}
        if len(classes) != self.classes:
            raise RobcapsError(f"{folder} has images of {len(classes)} classes. It must hold {self.layout}.")
        files = [file for members in classes.values() for file in members]
        labels = [label for label, members in enumerate(classes.values()) for _ in members]
        # By stem, so that an X-ray and its enhanced twin fall on the same side.
        chosen = stratified([composed(Path(file).stem) for file in files], labels, self.options.test_share, split)
        form, notes = choose_form(survey(folder, files), [self.options.size], self.channels, None)
        notes += [split_note(self.options.test_share), *subset_notes(self.title, len(files), self.published)]
        loaded = decoded_split(folder, split, [files[i] for i in chosen], [labels[i] for i in chosen], form)
        return replace(loaded, class_names=tuple(classes), notes=tuple(notes))


class Mlrsnet(_ClassFolders):
    title = "MLRSNet"
    address = "https://data.mendeley.com/datasets/7j9bv9vwsx"
    routes = ("MLRSNet/Images", "MLRSNet")
    layout = "46 folders of images, one for each scene (airplane, airport, bareland, ...)"
    classes = 46
    channels = 3
    published = 109_161
    mirrors = True

    def _class_folders(self, folder: Path) -> dict[str, Path]:
        parts = {part.name.lower(): part for part in subfolders(folder)}
        return dict(sorted(parts.items())) if parts.keys() & {"airport", "bareland"} else {}


class _Covid(_ClassFolders):
    address = "https://www.kaggle.com/endiqq/largest-covid19-dataset"
    layout = "3 folders of images: normal, pneumonia and covid"
    classes = 3
    published = 18_691  # when the thesis used it
    twin_folder: str

    def _class_folders(self, folder: Path) -> dict[str, Path]:
        if folder.resolve().name.lower() == self.twin_folder:
            return {}
        found = {}
        for name, start in (("normal", "normal"), ("pneumonia", "pneumonia"), ("COVID-19", "covid")):
            parts = [part for part in subfolders(folder) if part.name.lower().startswith(start)]
            if len(parts) == 1:
                found[name] = parts[0]
        return found if len(found) > 1 else {}  # one alone may be the COVID-Ti folder itself


class CovidCxr(_Covid):
    title = "COVID-Ti CXR"
    routes = ("COVID-Ti/CXR", "covid-cxr")
    channels = 1
    twin_folder = "enh"


class CovidEnh(_Covid):
    title = "COVID-Ti Enh"
    routes = ("COVID-Ti/Enh", "covid-enh")
    channels = 3
    twin_folder = "cxr"
