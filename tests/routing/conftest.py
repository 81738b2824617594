"""The `path` fixture: each test that takes it runs on every way of computing a layer.

Triton reads TRITON_INTERPRET when it is imported, so one process cannot both interpret and compile.
With the variable set, the interpreter is the only path. tests/kernels/test_interpreter.py starts that run.
"""

import importlib
import os
from contextlib import nullcontext
from dataclasses import dataclass, field

import pytest
import torch

from robcaps_core.kernel_dispatch import kernels_on_cpu
from tests.routing.layers import KERNEL_MODULES

INTERPRETING = os.environ.get("TRITON_INTERPRET") == "1"


@dataclass
class Path:
    device: str
    fuses: bool
    launched: set = field(default_factory=set)  # Of (module, "forward" or "backward").


@pytest.fixture(params=["interpreter"] if INTERPRETING else ["pytorch", pytest.param("cuda", marks=pytest.mark.cuda)])
def path(request, monkeypatch, set_fp32_precision):
    set_fp32_precision(torch.backends.cudnn.conv, "ieee")  # as in an evaluation; a GPU's default is TF32
    chosen = Path("cuda" if request.param == "cuda" else "cpu", fuses=request.param != "pytorch")
    if request.param == "cuda" and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("the kernels need compute capability 8.0")
    if chosen.fuses:
        pytest.importorskip("triton")
        for name in KERNEL_MODULES:
            for direction in ("forward", "backward"):
                record_calls(monkeypatch, name, direction, chosen.launched)
    with kernels_on_cpu() if request.param == "interpreter" else nullcontext():
        yield chosen


def record_calls(monkeypatch, name, direction, calls):
    module = importlib.import_module(name)
    original = getattr(module, direction)

    def recorded(*arguments):
        calls.add((name, direction))
        return original(*arguments)

    monkeypatch.setattr(module, direction, recorded)
