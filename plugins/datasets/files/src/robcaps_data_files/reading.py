"""Naming the file that a reader failed on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robcaps_core import RobcapsError
from robcaps_core.errors import first_line

MOST_TEXT_BYTES = 2**28


@contextmanager
def reading(path: Path | str, what: str, fix: str) -> Iterator[None]:
    """Turn any failure in the block into a `RobcapsError`: decoders raise all kinds on damaged input."""
    try:
        yield
    except RobcapsError:
        raise
    except Exception as error:
        raise RobcapsError(f"Cannot read {path} as {what} ({first_line(error)}). {fix}") from error


def read_text(path: Path, what: str, fix: str) -> str:
    with reading(path, what, fix):
        if path.stat().st_size > MOST_TEXT_BYTES:
            raise RobcapsError(f"{path} is larger than the limit of {MOST_TEXT_BYTES // 2**20} MiB for a label file.")
        if not path.is_file():  # a device or a pipe may never end
            raise OSError("it is not a plain file")
        return path.read_text(encoding="utf-8-sig")
