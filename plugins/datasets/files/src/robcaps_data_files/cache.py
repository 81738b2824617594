"""Keeping what was worked out from a list of files until one of them changes."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import PIL
from filelock import FileLock

from robcaps_core import RobcapsError, storage
from robcaps_core.errors import first_line
from robcaps_core.fingerprints import settings_hash

_FORMAT = 1  # raise it whenever decoding gives other pixels
MOST_UNCACHED = 32


def is_worth_caching(images: int) -> bool:
    """A few images are decoded sooner than an entry is locked, written and flushed."""
    return images > MOST_UNCACHED


@contextmanager
def cached(
    purpose: str, files: Sequence[str], write: Callable[[Path], object], is_whole: Callable[[Path], bool]
) -> Iterator[Path]:
    """Yield the entry for `purpose`, written first if `files` have changed. It replaces the stale one."""
    folder = storage.writable_folder(storage.cache_dir() / "images" / settings_hash(purpose)[:24])
    entry = folder / _signature(files)[:24]
    try:
        with FileLock(folder.with_suffix(".lock")):
            if not (entry.is_file() and is_whole(entry)):
                for stale in folder.iterdir():  # with any part that a killed run left
                    with suppress(OSError):  # Windows keeps a file that another program has mapped
                        stale.unlink()
                with storage.atomically(entry) as temporary:
                    write(temporary)
            yield entry
    except OSError as error:
        raise RobcapsError(f"Cannot use the cache in {folder}: {error}. Set ROBCAPS_CACHE_DIR to another.") from error


def _signature(files: Sequence[str]) -> str:
    digest = hashlib.sha256(f"{_FORMAT} {PIL.__version__}".encode())
    for file in files:
        try:
            status = os.stat(file)  # noqa: PTH116 - building a Path costs more than the call
        except OSError as error:
            raise RobcapsError(
                f"Cannot read {file} as an image ({first_line(error)}). Restore or remove it."
            ) from error
        digest.update(os.fsencode(f"{file}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
    return digest.hexdigest()
