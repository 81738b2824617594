"""What each kind of error turns into: one line, and an exit status."""

import sys
import traceback

from robcaps_core.errors import PluginError, RobcapsError, first_line, users_line
from robcaps_core.storage import disk_is_full

FAILURE, BAD_INPUT, INTERRUPTED = 1, 2, 130

_PASSES = {"torch.nn.modules.module": "forward", "torch.autograd": "backward"}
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
    if fault := _users_fault(error):
        return f"Error: {fault}", BAD_INPUT
    return None, getattr(error, "exit_code", FAILURE)


def _users_fault(error: BaseException) -> str | None:
    """What a user's model or path raised. In Python the exception itself says more."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, RuntimeError) and modules and modules[-1].startswith("pathlib"):
        return f"A path cannot be followed ({first_line(error)}). Write it in full."
    if during := next((_PASSES[module] for module in modules if module in _PASSES), None):
        return (
            f"The model failed in its {during} pass{users_line(error)} ({first_line(error)}). "
            "Mend it; `robcaps.evaluate` in Python shows the whole traceback."
        )
    return None
