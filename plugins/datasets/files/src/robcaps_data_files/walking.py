"""Listing folders without what operating systems and archivers leave in them."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from robcaps_data_files.reading import reading

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin", "icon\r"}


def composed(name: str) -> str:
    """One spelling of an accented name: macOS stores accents as characters of their own."""
    return unicodedata.normalize("NFC", name)


def entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """The visible entries, in the same order on every system."""
    with reading(folder, "a folder", "Check its permissions."), os.scandir(folder) as found:
        visible = [entry for entry in found if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER]
    return sorted(visible, key=lambda entry: composed(entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def files_under(folder: Path | str, above: frozenset[tuple[int, int]] = frozenset()) -> Iterator[str]:
    """Every visible file at any depth. Links are followed, but not in circles."""
    with reading(folder, "a folder", "Check its permissions."):
        status = os.stat(folder)  # noqa: PTH116 - building a Path costs more than the call
    # Some network drives number no file.
    real = status.st_dev, status.st_ino or hash(os.path.realpath(folder))
    if real not in above:
        for entry in entries(folder):
            if entry.is_dir():
                yield from files_under(entry.path, above | {real})
            else:
                yield entry.path
