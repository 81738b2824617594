import contextlib
import os
from pathlib import Path

import pytest
import torch

FULL_DATA = os.environ.get("ROBCAPS_DATA_DIR")

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core, for itself and the commands that it starts
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    return min(8, os.cpu_count() or 1)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file's tests stay together, since they share its slow fixtures."""
    from xdist.scheduler import LoadFileScheduling

    config.option.loadscopereorder = False  # or the files with a few long tests would come last, and on one worker
    return LoadFileScheduling(config, log)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("full_data") and not FULL_DATA:
        pytest.skip("needs the data sets in ROBCAPS_DATA_DIR")


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """Each test has its own seed and empty folders, so none can read or change the user's."""
    monkeypatch.setenv("ROBCAPS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("ROBCAPS_DATA_DIR", str(tmp_path_factory.mktemp("data")))
    torch.manual_seed(0)


@pytest.fixture
def set_fp32_precision():
    """Sets one of torch's TF32 switches for the length of a test."""
    with contextlib.ExitStack() as undo:

        def change(switch, value):
            undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            switch.fp32_precision = value

        yield change


@pytest.fixture
def full_data():
    """The folder of real data sets, for tests marked `full_data`."""
    return Path(FULL_DATA)
