"""The files of one report. They replace those of the last, and nothing else."""

import contextlib
import itertools
import json
import re
from pathlib import Path

from robcaps_core import storage
from robcaps_figures.text import slug

_LIST = ".report-files.json"
_OURS = re.compile(r"(figures|tables)/[a-z0-9-]+\.(png|pdf|csv|md|tex)")
_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d|")  # which Windows cannot have as a file's name


class Files:
    def __init__(self, folder: Path, reserved: list[str]) -> None:
        self.folder = folder
        self.written: list[Path] = []
        self._stems = set(reserved)
        self._earlier = self._listed()

    def stem(self, place: str, title: str) -> str:
        """A name after the title, which no other file of this report has."""
        name = slug(title, 90)
        name = f"{name}-1".lstrip("-") if _DEVICE.fullmatch(name) else name
        stems = itertools.chain([f"{place}/{name}"], (f"{place}/{name}-{number}" for number in itertools.count(2)))
        self._stems.add(stem := next(stem for stem in stems if stem not in self._stems))
        return stem

    def path(self, name: str) -> Path:
        self.written.append(self.folder / name)
        return self.written[-1]

    def write(self, name: str, text: str) -> None:
        with storage.atomically(self.path(name)) as temporary:
            temporary.write_text(text, encoding="utf-8", newline="")

    def remove_stale(self) -> None:
        """A table of a result that is gone must not be taken for a current one."""
        names = [path.relative_to(self.folder).as_posix() for path in self.written]
        for name in self._earlier.difference(names):
            (self.folder / name).unlink(missing_ok=True)
        storage.write_json(self.folder / _LIST, names)

    def _listed(self) -> set[str]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return set(filter(_OURS.fullmatch, json.loads((self.folder / _LIST).read_bytes())))
        return set()
