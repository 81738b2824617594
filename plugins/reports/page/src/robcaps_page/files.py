"""The files of one report. They replace those of the last, and none of the user's."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from robcaps_core import storage
from robcaps_figures.text import slug

_LIST, _LOCK = ".report-files.json", ".report.lock"
_OURS = re.compile(r"(figures|tables)/[a-z0-9-]+\.(png|pdf|csv|md|tex)")
_DEVICE = re.compile(r"con|prn|aux|nul|com\d|lpt\d|")  # which Windows cannot have as a file's name


class Files:
    """Every stem is chosen first, and the files are written inside `replacing`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._stems = folder, set[str]()
        self._names: list[str] = []
        self._earlier = self._listed()

    @classmethod
    @contextlib.contextmanager
    def alone_in(cls, folder: Path) -> Iterator["Files"]:
        with FileLock(storage.writable_folder(folder) / _LOCK):
            yield cls(folder)

    @property
    def paths(self) -> list[Path]:
        return [self._folder / name for name in self._names]

    def stem(self, place: str, title: str, *suffixes: str) -> str:
        """A name after the title, which no other file has."""
        name = slug(title, 90)
        name = f"{name}-1".lstrip("-") if _DEVICE.fullmatch(name) else name
        stems = itertools.chain([f"{place}/{name}"], (f"{place}/{name}-{number}" for number in itertools.count(2)))
        stem = next(
            stem for stem in stems if stem not in self._stems and all(self._is_free(stem + s) for s in suffixes)
        )
        self._stems.add(stem)
        self._names += [stem + suffix for suffix in suffixes]
        return stem

    @contextlib.contextmanager
    def replacing(self) -> Iterator[None]:
        """Names are listed before they are written, so that a report that is killed leaves nothing unaccounted for."""
        storage.write_json(self._folder / _LIST, sorted(self._earlier.union(self._names)))
        yield
        # A table of a result that is gone must not be taken for a current one.
        for name in self._earlier.difference(self._names):
            (self._folder / name).unlink(missing_ok=True)
        storage.write_json(self._folder / _LIST, self._names)

    def _is_free(self, name: str) -> bool:
        return name in self._earlier or not (self._folder / name).exists()

    def _listed(self) -> set[str]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return set(filter(_OURS.fullmatch, json.loads((self._folder / _LIST).read_bytes())))
        return set()
