"""Where files live, and writing them whole or not at all."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from robcaps_core.errors import RobcapsError

PathLike = str | os.PathLike[str]


def data_dir(chosen: PathLike | None = None) -> Path:
    """The folder of data sets, laid out as torchvision's root."""
    return Path(chosen or os.environ.get("ROBCAPS_DATA_DIR") or platformdirs.user_data_dir("robcaps")).expanduser()


def cache_dir() -> Path:
    """The folder of what can be made again: trained models and resized images."""
    return Path(os.environ.get("ROBCAPS_CACHE_DIR") or platformdirs.user_cache_dir("robcaps")).expanduser()


def writable_folder(folder: PathLike) -> Path:
    """Make the folder now, so that a bad path is found before the work and not after it."""
    path = Path(folder).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RobcapsError(f"Cannot use {path} as a folder: {error.strerror}. Choose another path.") from error
    if not os.access(path, os.W_OK):
        raise RobcapsError(f"Cannot write to {path}. Choose another path.")
    return path


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block has written it."""
    temporary = writable_folder(path.parent) / f".{uuid.uuid4().hex}{path.suffix}"
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, content: object) -> None:
    with atomically(path) as temporary:
        temporary.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def check_format(stored: Mapping[str, Any], newest: int, path: Path) -> None:
    """Refuse a file written by a later release, whose meaning this one cannot know."""
    if stored["format"] > newest:
        raise RobcapsError(f"{path} has format {stored['format']}, and this robcaps reads up to {newest}. Upgrade it.")
