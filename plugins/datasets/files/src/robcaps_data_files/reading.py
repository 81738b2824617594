"""Naming the file that a reader failed on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robcaps_core import RobcapsError
from robcaps_core.errors import first_line


@contextmanager
def reading(path: Path | str, what: str, fix: str) -> Iterator[None]:
    """Turn any failure in the block into a `RobcapsError`: decoders raise all kinds on damaged input."""
    try:
        yield
    except RobcapsError:
        raise
    except Exception as error:
        raise RobcapsError(f"Cannot read {path} as {what} ({first_line(error)}). {fix}") from error
