"""Kills, rival processes, a full disk and Ctrl-C."""

import errno
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import robcaps
from robcaps.study import worker
from tests.cli.commands import robcaps_
from tests.studies import children
from tests.studies.tiny import TINY_TOML, Diary, run, verdicts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and sends Linux's signals")


@pytest.fixture(scope="module")
def processes():
    """Forked from one server, so that torch is imported once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["robcaps.study.api", "torch._dynamo"])
    return context


def started(processes, *arguments, **keywords):
    process = processes.Process(target=children.run_study, args=arguments, kwargs=keywords, daemon=True)
    process.start()
    return process


def ended(process):
    process.join(300)
    return process.exitcode


@pytest.fixture(scope="module")
def unbroken(processes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert ended(started(processes, folder / "out", folder / "cache")) == 0
    return robcaps.read_study(folder / "out")


def test_ten_kills_lead_to_the_same_tables(processes, unbroken, tmp_path):
    draw, finished = random.Random(0), []
    for phase in draw.sample(["Training", "Attacking"] * 5, 10):
        moment = (phase, draw.randint(2, 12) if phase == "Training" else draw.randint(1, 2), draw.uniform(0, 0.02))
        assert ended(started(processes, tmp_path / "out", tmp_path / "cache", killed=moment)) == -signal.SIGKILL
        finished.append(sum(cell.status == "done" for cell in robcaps.read_study(tmp_path / "out").cells))
    assert finished == sorted(finished)
    assert 0 < finished[-1] < len(unbroken.cells)
    assert ended(started(processes, tmp_path / "out", tmp_path / "cache")) == 0
    resumed = robcaps.read_study(tmp_path / "out")
    assert verdicts(resumed) == verdicts(unbroken)
    assert resumed.exhibits == unbroken.exhibits


def test_two_processes_share_the_work_and_do_none_twice(processes, unbroken, tmp_path):
    gate = processes.Barrier(2)
    rivals = [started(processes, tmp_path / "out", tmp_path / "cache", gate=gate) for _ in range(2)]
    assert [ended(rival) for rival in rivals] == [0, 0]
    diaries = [Diary(), Diary()]
    for diary, file in zip(diaries, tmp_path.glob("*.notes"), strict=True):
        diary.notes = file.read_text("utf-8").splitlines()
    measured = [cell for diary in diaries for cell in diary.measured]
    assert all(diary.measured or diary.trained for diary in diaries)
    assert (len(measured), len(set(measured)), sum(diary.trained for diary in diaries)) == (12, 12, 6)
    assert verdicts(robcaps.read_study(tmp_path / "out")) == verdicts(unbroken)


def test_under_torchrun_one_process_prints(tmp_path):
    (tmp_path / "s.toml").write_text(TINY_TOML + 'attacks = ["none"]\nseeds = 4')
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m robcaps study"
    )
    with subprocess.Popen(
        [sys.executable, *launch.split(), tmp_path / "s.toml", "--out", tmp_path / "out"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        text=True,
    ) as launcher:
        try:
            printed, _ = launcher.communicate(timeout=600)
        finally:
            launcher.terminate()  # it passes that on to its workers
    assert (launcher.returncode, printed.count("Cells: 4 done.")) == (0, 1)
    assert (tmp_path / "out/report.html").is_file()


def stopped_at_the_second_cell(tmp_path, monkeypatch, stop):
    (tmp_path / "s.toml").write_text(TINY_TOML + 'attacks = ["none", "fgsm", "bim"]')
    calls = []
    with monkeypatch.context() as patch:

        def evaluate(*arguments, **keywords):
            calls.append(arguments)
            if len(calls) == 2:
                stop(patch)
            return robcaps.evaluate(*arguments, **keywords)

        patch.setattr(worker, "evaluate", evaluate)
        ran = robcaps_("study --out", tmp_path / "out", tmp_path / "s.toml")
    assert [cell.status for cell in robcaps.read_study(tmp_path / "out").cells] == ["done", "pending", "pending"]
    assert "Traceback" not in ran.output
    assert not list(Path(tmp_path / "out").glob("results/*/.*"))
    _, diary = run(tmp_path / "out", attacks=["none", "fgsm", "bim"])
    assert (diary.trained, len(diary.measured)) == (0, 2)
    return ran.exit_code, ran.stderr.splitlines()[-1]


def test_a_full_disk_gives_one_line_and_keeps_finished_work(tmp_path, monkeypatch):
    def no_room(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    status, line = stopped_at_the_second_cell(tmp_path, monkeypatch, lambda patch: patch.setattr(os, "fsync", no_room))
    assert (status, line.startswith("Error: the disk is full"), "is kept" in line) == (1, True, True)


def test_ctrl_c_gives_one_line_and_keeps_finished_work(tmp_path, monkeypatch):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for a background job
    try:
        status, line = stopped_at_the_second_cell(tmp_path, monkeypatch, lambda _: signal.raise_signal(signal.SIGINT))
    finally:
        signal.signal(signal.SIGINT, before)
    assert (status, line.startswith("Interrupted."), "is kept" in line) == (130, True, True)
