"""Listing a CSV of file and label."""

import functools
import os
import re
from collections import defaultdict
from pathlib import Path

from robcaps_core import RobcapsError
from robcaps_data_files import FilesOptions
from robcaps_data_files.decoding import is_image_name
from robcaps_data_files.grid import read_grid
from robcaps_data_files.listing import Listing, Sample
from robcaps_data_files.splitting import split_named
from robcaps_data_files.walking import composed, entries

_CONTROL = re.compile(r"[\x00-\x1f\x7f\u200b\ufeff]")  # unseen, yet it would make a class of its own
_NO_LABEL = {"", "n/a", "#n/a", "<na>", "nan", "null", "?", "-", "—", "–"}


def list_table(path: Path, options: FilesOptions) -> Listing:
    grid = read_grid(path, options.file_column, options.label_column)
    finder = _Finder(Path(options.images).expanduser() if options.images else path.parent)
    samples: dict[str, tuple[int, Sample]] = {}
    for row in grid.rows:
        where, name, label = f"{path}, line {row.line},", row[grid.file].replace("\\", "/"), row[grid.label]
        if not name:
            raise RobcapsError(f"{where} names no file. Fill it in or remove the line.")
        if (label.lower() in _NO_LABEL or label == "NA") and label not in options.classes:
            raise RobcapsError(f"{where} has no label for {name}, only {label!r}. Fill it in or remove the line.")
        if _CONTROL.search(label):
            raise RobcapsError(f"{where} has a control character in the label {label!r}. Remove it.")
        part = "" if grid.split is None else row[grid.split]
        split = split_named(part)
        if grid.split is not None and split is None:
            raise RobcapsError(f"{where} has the split {part!r}. Write train, val or test.")
        file = finder.find(name, where, (part, "images", path.stem, label))
        sample = Sample(file, label, split, name.removeprefix("./"))
        line, first = samples.setdefault(file, (row.line, sample))
        if (first.label, first.split) != (label, split):
            raise RobcapsError(f"{where} gives {name} another label or split than line {line} does. Keep one of them.")
    repeats = len(grid.rows) - len(samples)
    notes = [f"Left out {repeats:,} repeated row(s) of {path.name}."] if repeats else []
    return Listing([sample for _, sample in samples.values()], notes)


class _Finder:
    """Finds files as the system that wrote the table would: whatever the letter case or the form of accents."""

    def __init__(self, base: Path) -> None:
        self._base = str(base.resolve())
        self._index = functools.cache(_index)

    def find(self, name: str, where: str, subfolders: tuple[str, ...]) -> str:
        """Look beside the table, and then in the subfolders where people keep the images of one."""
        found = self._matches(name)
        if not found:
            found = {file for folder in subfolders if folder for file in self._matches(f"{folder}/{name}")}
        if len(found) > 1:
            raise RobcapsError(f"{where} could mean {' or '.join(sorted(found))}. Give the path in full.")
        if not found:
            raise RobcapsError(
                f"{where} names {name}, which is not in {self._base}. "
                "Correct it, or give the folder of the images with `--set dataset.images=FOLDER`."
            )
        return found.pop()

    def _matches(self, name: str) -> set[str]:
        # `os.path`, since a Path for each step of each row would take longer than the look-up.
        exact = os.path.normpath(os.path.join(self._base, name))  # noqa: PTH118
        if os.path.isfile(exact):  # noqa: PTH113
            return {exact}
        return set(filter(os.path.isfile, self._spellings(exact)))

    def _spellings(self, path: str) -> list[str]:
        if os.path.isdir(path):  # noqa: PTH112
            return [path]
        parent, name = os.path.split(path)
        folders = filter(os.path.isdir, self._spellings(parent)) if name else ()
        return [found for folder in folders for found in self._index(folder).get(composed(name).casefold(), [])]


def _index(folder: str) -> dict[str, list[str]]:
    index = defaultdict(list)
    for entry in entries(folder):
        name = composed(os.fsencode(entry.name).decode(errors="replace")).casefold()  # UTF-8 in any locale
        index[name].append(entry.path)
        if is_image_name(name):
            index[name.rpartition(".")[0]].append(entry.path)  # tables often leave the suffix out
    return index
