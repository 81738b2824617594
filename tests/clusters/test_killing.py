"""Real processes, killed with SIGKILL or racing for one cache and one store."""

import itertools
import json
import multiprocessing
import os
import random
import signal
from unittest import mock

import pytest
import torch

import robcaps
from robcaps_core.evaluation import job
from robcaps_core.evaluation.trial import Trial
from robcaps_core.training import loop
from tests.clusters.comparing import timeless
from tests.toys import digits

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")


def work(folder, name, dies_at_write=None):
    """Train and evaluate in many small pieces, and count them. A death leaves its file written but not yet in place."""
    torch.set_num_threads(1)
    os.environ["ROBCAPS_CACHE_DIR"] = str(folder)
    loop.SECONDS_BETWEEN_SAVES = loop.WORK_PER_SAVE = 0
    job.Job._trial_size = lambda self, attack: 4
    writes, pieces = itertools.count(), []
    os.fsync = lambda file: next(writes) == dies_at_write and os.kill(os.getpid(), signal.SIGKILL)
    for owner, method in ((loop.Trainer, "_train_step"), (Trial, "run")):
        pieces.append(mock.patch.object(owner, method, autospec=True, side_effect=getattr(owner, method)).start())
    images, labels = (tensor[::10] for tensor in digits("train"))
    model = robcaps.train("lenet", (images, labels), epochs=2, batch_size=32, device="cpu")
    result = timeless(robcaps.evaluate(model, "mnist-5k", "pgd", steps=2, samples=41, store=folder, device="cpu"))
    del result["model"]["training"]["seconds"]
    (folder / name).write_text(json.dumps({"result": result, "pieces": sum(piece.call_count for piece in pieces)}))


def run_at_once(*calls):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "torch._dynamo", "robcaps_core.evaluation.api"])
    processes = [context.Process(target=work, args=call, daemon=True) for call in calls]
    for process in processes:
        process.start()
    for process in processes:
        process.join(300)
    return [process.exitcode for process in processes]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert run_at_once((folder, "only")) == [0]
    return json.loads((folder / "only").read_text())


def test_killed_again_and_again_it_ends_with_the_same_weights_and_result(unbroken, tmp_path):
    moments, deaths = random.Random(0), 0
    while (codes := run_at_once((tmp_path, "last", moments.randint(2, 6)))) != [0]:
        assert codes == [-signal.SIGKILL]
        assert (deaths := deaths + 1) < 30
    assert deaths >= 5
    assert json.loads((tmp_path / "last").read_text())["result"] == unbroken["result"]


def test_two_processes_do_the_work_once_between_them(unbroken, tmp_path):
    assert run_at_once((tmp_path, "one"), (tmp_path, "other")) == [0, 0]
    one, other = (json.loads((tmp_path / name).read_text()) for name in ("one", "other"))
    assert one["result"] == other["result"] == unbroken["result"]
    assert one["pieces"] + other["pieces"] == unbroken["pieces"]
