"""Starting torch, which is most of a short command's time."""

import gc
import importlib
import sys


def load_torch() -> None:
    if "torch" in sys.modules:
        return
    # Its objects live to the end, so the collector need not search them: not now, later or at exit.
    gc.disable()
    try:
        importlib.import_module("torch")
    finally:
        gc.freeze()
        gc.enable()
