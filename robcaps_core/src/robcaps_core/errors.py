"""Errors that the caller can fix."""

import difflib
import traceback
from collections.abc import Iterable

USERS_MODULE = "robcaps_user_"  # how the module of a `file.py:factory` is named


class RobcapsError(Exception):
    """Base of every error caused by input. Its message names the fix."""


class NoGradientError(RobcapsError):
    """A gradient attack met a model whose scores are cut off from its input."""


class UnknownNameError(RobcapsError):
    """A name that is not among the valid ones."""

    def __init__(self, what: str, name: object, valid: Iterable[str], where: str = "") -> None:
        names = sorted(valid)
        nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
        suggestion = f" Did you mean {nearest[0]!r}?" if nearest else ""
        choices = f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
        super().__init__(f"Unknown {what} {name!r}{where}.{suggestion} {choices}")


class PluginError(RobcapsError):
    """A plugin that cannot be loaded, or that broke its contract."""


def first_line(error: BaseException) -> str:
    """Summarise somebody else's exception for one of our messages."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0]}" if lines else type(error).__name__


def reason_of(error: BaseException) -> str:
    """Our own message whole, or another's in brief."""
    return str(error) if isinstance(error, RobcapsError) else first_line(error)


def users_line(error: BaseException) -> str:
    """The last line of a `file.py:factory` that an exception passed through: ` at FILE, line N`, or nothing."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").startswith(USERS_MODULE):
            return f" at {frame.f_code.co_filename}, line {line}"
    return ""
