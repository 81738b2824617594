"""Threads and processes give what one loop gives."""

import multiprocessing
import os
import sys
import threading

import pytest
import torch

from robcaps import RobcapsError
from robcaps_data_files import parallel
from tests.datasets.writers import load, picture, shades

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture(autouse=True, params=["_FEWEST_BYTES", pytest.param("_FEWEST_FOR_PROCESSES", marks=ON_LINUX)])
def shared_out(request, monkeypatch):
    monkeypatch.setattr(parallel, request.param, 0)
    monkeypatch.setattr(parallel, "_FILES_PER_MESSAGE", 5)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)


@pytest.fixture
def folder(tmp_path):
    for shade in range(60):
        picture(tmp_path / "images" / str(shade % 3) / f"{shade}.png", shade)
    return tmp_path / "images"


def test_the_work_is_done_elsewhere_and_comes_back_in_order(folder):
    files, state = sorted(map(str, folder.rglob("*.png"))), torch.get_rng_state()
    results = list(parallel.map_files(lambda file: (file, threading.get_native_id()), files, ""))
    assert [file for file, _ in results] == files
    assert {threading.get_native_id(), os.getpid()}.isdisjoint(worker for _, worker in results)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("share", [1, 0.5])
def test_each_image_keeps_its_label(folder, share):
    found = shades(load(folder, test_share=share))
    if share < 1:  # the headers are cached by now, so this split is decoded in a pass of its own
        found |= shades(load(folder, "train", test_share=share))
    assert found == {shade: shade % 3 for shade in range(60)}


def test_a_damaged_file_is_named_in_one_line_and_no_worker_is_left(folder):
    (folder / "2" / "47.png").write_bytes(b"not an image")
    with pytest.raises(RobcapsError, match=r"\ACannot read \S*47.png as an image .*remove it.\Z"):
        load(folder, test_share=1)
    assert not multiprocessing.active_children()


def test_a_machine_that_cannot_fork_still_loads(folder, monkeypatch):
    def refuse():
        raise BlockingIOError("Resource temporarily unavailable")

    monkeypatch.setattr(os, "fork", refuse, raising=False)
    assert shades(load(folder, test_share=1)) == {shade: shade % 3 for shade in range(60)}
