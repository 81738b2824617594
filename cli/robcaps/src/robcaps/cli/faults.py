"""Turning what a user's model or path raises into one line."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from robcaps_core.errors import RobcapsError, first_line, users_line

_PASSES = {"torch.nn.modules.module": "forward", "torch.autograd": "backward"}


@contextmanager
def naming_faults() -> Iterator[None]:
    """In Python the exception itself says more, so only commands use this."""
    try:
        yield
    except (RobcapsError, OSError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, RuntimeError) and modules[-1].startswith("pathlib"):
            raise RobcapsError(f"A path cannot be followed ({first_line(error)}). Write it in full.") from error
        during = next((_PASSES[module] for module in modules if module in _PASSES), None)
        if during is None or isinstance(error, sys.modules["torch"].OutOfMemoryError):
            raise
        raise RobcapsError(
            f"The model failed in its {during} pass{users_line(error)} ({first_line(error)}). "
            "Mend it; `robcaps.evaluate` in Python shows the whole traceback."
        ) from error
