"""What is imported, and what happens where Triton cannot run."""

import importlib.util
import subprocess
import sys

import pytest
import torch

from robcaps_core import kernel_dispatch as dispatch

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
def obstacle(monkeypatch):
    """Asks, past the cache, what keeps Triton from running on a mock GPU whose driver answers with `start()`."""
    runtime = pytest.importorskip("triton.runtime")

    def ask(capability=(9, 0), start=lambda: "a target"):
        active = type("Active", (), {"get_current_target": staticmethod(start)})
        monkeypatch.setattr(runtime, "driver", type("Driver", (), {"active": active}))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
        return dispatch.obstacle.__wrapped__(torch.device("cuda", 0))

    return ask


def test_kernels_need_compute_capability_8(obstacle):
    assert obstacle((8, 0)) is None
    assert "8.0 or later" in obstacle((7, 5))


def test_kernels_need_triton(obstacle, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "not installed" in obstacle()


def test_a_triton_that_cannot_start_warns_and_is_not_used(obstacle):
    def start():
        raise RuntimeError("no C compiler")

    with pytest.warns(UserWarning, match="plain PyTorch: no C compiler"):
        assert "no C compiler" in obstacle(start=start)


def test_the_hash_that_triton_starts_with_is_made_ahead():
    """A failure in that thread would go unseen, and only cost time."""
    triton = pytest.importorskip("triton")
    assert dispatch._starting_triton.__wrapped__().result().startswith(triton.__version__)
