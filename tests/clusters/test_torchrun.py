"""Two processes under torchrun, on loopback, against one process alone. One launch serves every test."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import robcaps
from tests.cli.commands import robcaps_
from tests.clusters.comparing import assert_same

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    with subprocess.Popen(
        [sys.executable, *launch.split(), "-m", "tests.clusters.worker", folder],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
    ) as launcher:
        try:
            assert launcher.wait(240) == 0
        finally:
            launcher.terminate()  # it passes that on to its workers
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return [torch.load(folder / f"seen-{rank}.pt", weights_only=False) for rank in range(2)]


def alone(ranks, name):
    return (ranks[0] | ranks[1])[f"{name} alone"]


def equal(one, other):
    return all(torch.equal(one[name], other[name]) for name in one)


@pytest.mark.parametrize("name", ["51 samples", "1 samples"])
def test_both_processes_get_the_per_sample_results_of_one(ranks, name):
    shared, single = ranks[0][name], alone(ranks, name)
    assert_same(shared, ranks[1][name])
    assert shared.provenance["processes"] == 2
    for column in ("index", "prediction", "fooled_at", "fooled_as"):
        assert getattr(shared.records, column).tolist() == getattr(single.records, column).tolist()
    assert [shared.provenance[key] for key in ("pairs", "passes")] == [
        single.provenance[key] for key in ("pairs", "passes")
    ]
    assert shared.samples == 1 or 0 < shared.points[1].robust_accuracy < shared.clean_accuracy


def test_examples_and_transfer_are_shared_too(ranks):
    for seen in ranks:
        assert torch.allclose(seen["attack"].adversarial, alone(ranks, "attack").adversarial)
        # Only one process has a sample, and the other must skip the model without gradients too.
        assert seen["transfer"].skipped == alone(ranks, "transfer").skipped != {}


def test_nothing_is_shared_unless_it_is_asked_for(ranks):
    assert [seen["own data"] for seen in ranks] == [3, 4]
    assert ranks[1]["one rank only"] == 4
    assert all("different samples" in seen["own data together"] for seen in ranks)


def test_a_failure_in_one_process_stops_the_other_and_the_work_resumes(ranks, folder):
    assert "Process 1 failed: ValueError: broken here" in ranks[0]["failed evaluation"]
    for seen in ranks:
        assert_same(seen["resumed"], seen["unbroken"])
        assert seen["trials after resuming"] == seen["trials unbroken"] - 2
    assert not (folder / "store-1").exists()


def test_training_reaches_the_accuracy_of_one_process(ranks, folder):
    shared, single = (
        robcaps.evaluate(model, "mnist-5k", samples="all").clean_accuracy
        for model in (ranks[0]["lenet"], alone(ranks, "lenet"))
    )
    assert shared > 0.9
    assert shared == pytest.approx(single, abs=0.005)
    assert equal(ranks[0]["lenet"].state_dict(), ranks[1]["lenet"].state_dict())


def test_an_odd_batch_gives_the_gradient_of_the_whole_batch(ranks):
    torch.testing.assert_close(ranks[1]["uneven"], alone(ranks, "uneven"), atol=1e-6, rtol=0)


def test_defences_train_in_both_phases(ranks):
    for ours, theirs in zip(ranks[0]["defended"], ranks[1]["defended"], strict=True):
        assert equal(ours, theirs)
        assert all(tensor.isfinite().all() for tensor in ours.values())


def test_training_with_batch_norm_resumes_to_the_same_weights(ranks):
    assert ranks[0]["failed training"]
    assert "broken here" in ranks[1]["failed training"]
    for seen in ranks:
        assert equal(seen["normed, resumed"][0], ranks[0]["normed"][0])
        assert seen["normed, resumed"][1] == ranks[0]["normed"][1]


@pytest.mark.parametrize("name", ["run", "transfer", "export", "train"])
def test_only_the_first_process_prints_and_writes(ranks, folder, name):
    status, printed, _ = ranks[0][f"command {name}"]
    assert status == 0
    assert json.loads(printed)
    assert ranks[1][f"command {name}"] == (0, "", "")
    assert not (folder / "out-1").exists()
    assert {"results.json", "examples.npz", "lenet.safetensors"} <= {file.name for file in (folder / "out-0").iterdir()}


def test_commands_give_what_they_give_in_one_process(ranks, folder):
    attack = f"--weights {folder}/lenet.safetensors --attack fgsm --eps 0.1 --samples 9 --device cpu --json"
    (shared,), (single,) = json.loads(ranks[0]["command run"][1]), json.loads(robcaps_(f"run {attack}").stdout)
    assert (shared["points"], shared["provenance"]["processes"]) == (single["points"], 2)
    exported = json.loads(robcaps_(f"export {attack} --out {folder}/alone.npz").stdout)
    assert json.loads(ranks[0]["command export"][1])["summary"] == exported["summary"]


def test_bad_input_is_reported_once(ranks):
    assert [seen["command misspelt"][0] for seen in ranks] == [2, 2]
    assert "".join(seen["command misspelt"][2] for seen in ranks).count("Did you mean") == 1
