"""Where files live, and writing them whole or not at all."""

import errno
import itertools
import json
import os
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from robcaps_core.errors import RobcapsError
from robcaps_core.progress import listener

PathLike = str | os.PathLike[str]

DAYS_UNTIL_ABANDONED = 30
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
# safetensors gives the system's words in an error of its own, and torch.save says only that a write fell short.
_NO_ROOM_IN_WORDS = re.compile(
    "|".join([*map(os.strerror, _NO_ROOM), "PytorchStreamWriter failed writing", r"unexpected pos \d"])
)


def data_dir(chosen: PathLike | None = None) -> Path:
    """The folder of data sets, laid out as torchvision's root."""
    return Path(chosen or os.environ.get("ROBCAPS_DATA_DIR") or platformdirs.user_data_dir("robcaps")).expanduser()


def cache_dir() -> Path:
    """The folder of what can be made again: trained models and resized images."""
    return Path(os.environ.get("ROBCAPS_CACHE_DIR") or platformdirs.user_cache_dir("robcaps")).expanduser()


def disk_is_full(error: BaseException | None) -> bool:
    """Whether this error, or one that caused it, came from a write that found no room."""
    if error is None:
        return False
    is_own = (isinstance(error, OSError) and error.errno in _NO_ROOM) or _NO_ROOM_IN_WORDS.search(str(error))
    return bool(is_own) or disk_is_full(error.__cause__)


def writable_folder(folder: PathLike) -> Path:
    """Make the folder now, so that a bad path is found before the work and not after it."""
    path = Path(folder).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise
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
    except OSError as error:
        if error.errno in _NO_ROOM:
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, doing: str) -> Iterator[None]:
    """Let one process at a time make this file. The others wait, and then find it there."""
    import filelock  # it imports asyncio, which most runs can do without

    lock = filelock.FileLock(writable_folder(path.parent) / f".{path.stem}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        listener().note(f"Waiting for another process that is {doing}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def set_aside(path: Path) -> Path:
    """Rename a file that would be replaced, as `NAME-earlier-N`."""
    names = (path.with_stem(f"{path.stem}-earlier-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def remove_abandoned(folder: Path, suffix: str) -> None:
    """Delete old pieces of unfinished work, which after a change of source or options nothing would ever resume."""
    for file in folder.glob(f"*{suffix}"):
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > DAYS_UNTIL_ABANDONED * 86_400:
                file.unlink()


def as_json(content: object) -> str:
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


def write_json(path: Path, content: object) -> None:
    with atomically(path) as temporary:
        temporary.write_text(as_json(content), encoding="utf-8")


def check_format(stored: Mapping[str, Any], newest: int, path: Path) -> None:
    """Refuse a file written by a later release, whose meaning this one cannot know."""
    if stored["format"] > newest:
        raise RobcapsError(f"{path} has format {stored['format']}, and this robcaps reads up to {newest}. Upgrade it.")
