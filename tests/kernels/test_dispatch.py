"""What is imported, and what happens where Triton cannot run."""

import importlib.util
import subprocess
import sys

import pytest
import torch

from robcaps_capsules import dispatch

PASSES_ON_THE_CPU = """
import sys
from tests.routing.layers import SMALL, differentiate

for build in SMALL.values():
    layer = build()
    differentiate(layer, layer, layer.inputs(2))
print(sorted({"triton", "torch._dynamo"} & sys.modules.keys()))
"""


def test_passes_on_the_cpu_import_neither_triton_nor_dynamo(pytestconfig):
    finished = subprocess.run(
        [sys.executable, "-c", PASSES_ON_THE_CPU], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert finished.stdout.strip() == "[]", finished.stderr


@pytest.fixture
def triton_runs(monkeypatch):
    """Asks, past the cache, whether Triton runs on a mock GPU whose driver answers with `start()`."""
    runtime = pytest.importorskip("triton.runtime")

    def ask(capability=(9, 0), start=lambda: "a target"):
        active = type("Active", (), {"get_current_target": staticmethod(start)})
        monkeypatch.setattr(runtime, "driver", type("Driver", (), {"active": active}))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        return dispatch._triton_runs_on.__wrapped__(torch.device("cuda", 0))

    return ask


def test_kernels_need_compute_capability_8(triton_runs):
    assert triton_runs((8, 0))
    assert not triton_runs((7, 5))


def test_kernels_need_triton(triton_runs, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert not triton_runs()


def test_a_triton_that_cannot_start_warns_and_is_not_used(triton_runs):
    def start():
        raise RuntimeError("no C compiler")

    with pytest.warns(UserWarning, match="plain PyTorch: no C compiler"):
        assert not triton_runs(start=start)
