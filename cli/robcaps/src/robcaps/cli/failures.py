"""What each kind of error turns into: one line, and an exit status."""

import sys

from robcaps_core.errors import PluginError, RobcapsError
from robcaps_core.storage import disk_is_full

FAILURE, BAD_INPUT, INTERRUPTED = 1, 2, 130

_KEPT = "Finished work in the cache and under --out is kept"


def explain(error: BaseException) -> tuple[str | None, int]:
    """The line is None for an error that nobody foresaw, whose traceback is then the best account."""
    if isinstance(error, KeyboardInterrupt):
        return f"Interrupted. {_KEPT}: repeat the command to resume.", INTERRUPTED
    if disk_is_full(error):
        where = f" at {error.filename}" if isinstance(error, OSError) and error.filename else ""
        return f"Error: the disk is full{where}. {_KEPT}: make room, and repeat the command.", FAILURE
    if isinstance(error, RobcapsError | OSError | MemoryError):
        is_input = isinstance(error, RobcapsError) and not isinstance(error, PluginError)
        return f"Error: {str(error) or 'out of memory'}", BAD_INPUT if is_input else FAILURE
    if (devices := sys.modules.get("robcaps_core.devices")) and devices.is_out_of_memory(error):
        return "Error: the device ran out of memory. Lower --set train.batch_size, or use a smaller model.", FAILURE
    return None, getattr(error, "exit_code", FAILURE)
