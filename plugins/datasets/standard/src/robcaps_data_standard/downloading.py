"""Downloading through torchvision, whole or not at all."""

import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from robcaps_core import RobcapsError, progress
from robcaps_core.errors import first_line

T = TypeVar("T")

_PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Download:
    """One split as torchvision fetches it, and the same by hand."""

    torchvision_class: str
    arguments: Mapping[str, object]
    by_hand: str  # which files to put where


def find_or_download(find: Callable[[], T | None], root: Path, download: Download) -> T:
    if (found := find()) is not None:
        return found
    name = download.torchvision_class
    progress.listener().note(f"Downloading {name} to {root}.")
    try:
        _fetch(root, download)
        if (found := find()) is None:
            raise FileNotFoundError("it did not hold the expected files")
    except Exception as error:  # the network, the checksum, the archive or the disk: the remedy is the same
        raise RobcapsError(
            f"{name} is not in {root}, and downloading it failed ({first_line(error).rstrip(':')}). "
            f"{download.by_hand} Or point --data-dir or ROBCAPS_DATA_DIR at a copy."
        ) from error
    return found


def _fetch(root: Path, download: Download) -> None:
    from torchvision import datasets  # slow to import

    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=root) as staging:
        with redirect_stdout(sys.stderr), _impatient_sockets():
            getattr(datasets, download.torchvision_class)(staging, download=True, **download.arguments)
        _move_missing(Path(staging), root)


@contextmanager
def _impatient_sockets() -> Iterator[None]:
    """Torchvision sets no timeout, and so waits for ever behind a firewall that drops packets."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(before or _PATIENCE_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)


def _move_missing(source: Path, destination: Path) -> None:
    for item in source.iterdir():
        target = destination / item.name
        if item.is_dir() and target.is_dir() and any(target.iterdir()):
            _move_missing(item, target)
        elif not target.is_file():
            if target.is_dir():
                target.rmdir()
            item.rename(target)
