"""Stored chunks and results: resuming is exact, and nothing stale is served."""

import dataclasses
import errno
import importlib
import itertools
import math
import os
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors
import torch
from torch import nn

import robcaps
from robcaps_core.evaluation import job, ledger
from robcaps_core.evaluation.identity import evaluation_key
from robcaps_core.evaluation.trial import Trial
from robcaps_core.plugins.registry import registry
from robcaps_core.storage import cache_dir
from tests.cli.commands import in_one_line, robcaps_
from tests.clusters.comparing import assert_same
from tests.defences.test_reconstruction import two_pixels
from tests.toys import Apply, linear_problem, registered

SWEEP = {"eps": [0.002, 0.01, 0.02], "steps": 3}
SCALE = {"factor": 1.0}


@pytest.fixture
def trials(monkeypatch):
    """Makes chunks of four samples, counts the trials that run, and interrupts the one named by `stop_at`."""
    real, seen = Trial.run, {"count": 0, "stop_at": None}

    def counted(self):
        if seen["count"] == seen["stop_at"]:
            raise KeyboardInterrupt
        seen["count"] += 1
        real(self)

    monkeypatch.setattr(Trial, "run", counted)
    monkeypatch.setattr(job.Job, "_trial_size", lambda self, attack: 4)
    return seen


def problem(count=14):
    model, images, labels = linear_problem(count, classes=3)
    return model, (images, labels)


def interrupt(trials, after, evaluate):
    trials.update(count=0, stop_at=after)
    with pytest.raises(KeyboardInterrupt):
        evaluate()
    trials["stop_at"] = None


def chunks(folder):
    return sorted(folder.glob("*.robcaps-chunk"))


def check_resumes_at_every_trial(trials, folder, *arguments, **keywords):
    whole = robcaps.evaluate(*arguments, **keywords)
    total = trials["count"]
    assert total > 1
    for done in range(total - 1):
        trials.update(count=0, stop_at=1)
        with pytest.raises(KeyboardInterrupt):
            robcaps.evaluate(*arguments, **keywords, store=folder)
        assert len(chunks(folder)) == done + 2  # with the clean scores
    trials.update(count=0, stop_at=None)
    assert_same(robcaps.evaluate(*arguments, **keywords, store=folder), whole)
    assert_same(robcaps.evaluate(*arguments, **keywords, store=folder), whole)
    assert trials["count"] == 1
    assert not chunks(folder)
    return whole


def test_a_sweep_with_its_audit_resumes_after_every_chunk(trials, tmp_path):
    result = check_resumes_at_every_trial(trials, tmp_path, *problem(), "pgd", **SWEEP)
    assert result.provenance["pairs"]["audited"]


def test_a_randomised_model_resumes_to_the_same_draws(trials, tmp_path):
    model, data = problem()
    noisy = Apply(model, lambda inner, images: inner(images + 0.05 * torch.randn_like(images)))
    check_resumes_at_every_trial(trials, tmp_path, noisy, data, "pgd", eps=0.01, steps=3)


@pytest.mark.parametrize("attack", [robcaps.Choice("pgd", steps=3), "deepfool"])
def test_a_detector_resumes(attack, trials, tmp_path):
    model, images, labels = two_pixels()
    check_resumes_at_every_trial(trials, tmp_path, model, (images, labels), attack, eps=0.1)


def test_what_an_attack_has_counted_survives_a_resume(trials, tmp_path):
    class Counting(type(registry().create("attack", "pgd"))):
        def run(self, trial):
            self.met.update(samples=len(trial))
            return super().run(trial)

        def flags(self, budgets):
            return [f"met: {self.met['samples']}"]

    def make(options):
        attack = Counting(options)
        attack.met = Counter()
        return attack

    with registered("attack", "counting", "", make, registry().find("attack", "pgd").options) as name:
        result = check_resumes_at_every_trial(trials, tmp_path, *problem(), name, eps=0.01, steps=2)
    assert "met: 14" in result.flags


@pytest.mark.parametrize("plugin", registry().of_kind("attack"), ids=lambda plugin: plugin.name)
def test_every_attack_is_replayed_from_its_chunks_alone(plugin, trials, tmp_path, monkeypatch):
    if plugin.name.startswith("vote-"):
        pytest.skip("the same code as the plain attack")
    declared = {field.name for field in dataclasses.fields(plugin.options)}
    options = {name: value for name, value in {"steps": 3, "queries": 40}.items() if name in declared}
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(360, 3)), torch.rand(3, 3, 12, 10)
    data = (images, model(images).argmax(1))
    with monkeypatch.context() as patch:
        patch.setattr(ledger.Ledger, "finish", lambda self, content: None)
        whole = robcaps.evaluate(model, data, plugin.name, **options, store=tmp_path)
    trials.update(count=0, stop_at=0)
    assert_same(robcaps.evaluate(model, data, plugin.name, **options, store=tmp_path), whole)


def test_chunks_do_not_change_what_is_found(trials, monkeypatch):
    model, data = problem(30)
    chunked, found = robcaps.evaluate(model, data, "pgd", **SWEEP), robcaps.attack(model, *data, "pgd", eps=0.01)
    monkeypatch.setattr(job.Job, "_trial_size", lambda self, attack: 100)
    whole = robcaps.evaluate(model, data, "pgd", **SWEEP)
    assert chunked.records.fooled_at.tolist() == whole.records.fooled_at.tolist()
    assert [example.position for example in chunked.examples] == [example.position for example in whole.examples]
    assert torch.allclose(found.adversarial, robcaps.attack(model, *data, "pgd", eps=0.01).adversarial)


def test_seconds_include_the_work_before_an_interruption(trials, tmp_path, monkeypatch):
    model, data = problem()
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "time", SimpleNamespace(perf_counter=itertools.count(step=1000).__next__))
        interrupt(trials, 2, lambda: robcaps.evaluate(model, data, "pgd", **SWEEP, store=tmp_path))
    seconds = robcaps.evaluate(model, data, "pgd", **SWEEP, store=tmp_path).provenance["seconds"]
    assert math.floor(seconds / 1000) == 3


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b""])
def test_a_damaged_chunk_or_result_is_made_again(damage, trials, tmp_path):
    model, data = problem()
    whole = robcaps.evaluate(model, data, "pgd", **SWEEP)
    total = trials["count"]
    interrupt(trials, 2, lambda: robcaps.evaluate(model, data, "pgd", **SWEEP, store=tmp_path))
    for pattern, made in (("*.robcaps-chunk", total + 1), ("*.safetensors", 2 * total + 1)):
        file = max(tmp_path.glob(pattern))
        file.write_bytes(damage(file.read_bytes()))
        assert_same(robcaps.evaluate(model, data, "pgd", **SWEEP, store=tmp_path), whole)
        assert trials["count"] == made


def test_abandoned_chunks_are_removed_and_nothing_else(trials, tmp_path):
    model, data = problem()
    interrupt(trials, 1, lambda: robcaps.evaluate(model, data, "pgd", **SWEEP, store=tmp_path))
    old, recent = chunks(tmp_path)
    (tmp_path / "notes.txt").touch()
    for file in (old, tmp_path / "notes.txt"):
        os.utime(file, (0, 0))
    robcaps.evaluate(model, data, store=tmp_path)
    assert chunks(tmp_path) == [recent]
    assert (tmp_path / "notes.txt").exists()


def test_the_key_changes_with_all_that_determines_a_result(trials, monkeypatch):
    inner, (images, labels) = problem()
    model = Apply(inner, lambda inner, images: inner(images) * SCALE["factor"])

    def key(data=(images, labels), attack="pgd", **changes):
        return evaluation_key(model, data, attack, **SWEEP | changes)

    keys = [key(), key(attack="bim"), key((images.flip(3), labels)), key((images, labels.roll(1)))]
    changes = {"steps": 4, "eps": 0.01, "seed": 1, "samples": 9, "batch_size": 5, "norm": "l2", "objective": "margin"}
    keys += [key(**{name: value}) for name, value in changes.items()]
    keys += [key(targets=(labels + offset) % 3) for offset in (1, 2)]
    assert key(store="anywhere") == keys[0]
    for change in (
        lambda: inner[1].weight[0, :1].add_(1e-6),
        lambda: setattr(model, "only_when_attacked", 3),
        lambda: inner.register_full_backward_hook(lambda *_: None),
        lambda: monkeypatch.setitem(SCALE, "factor", 2.0),
    ):
        change()
        keys.append(key())
    assert len(set(keys)) == len(keys)
    assert not trials["count"]


def test_the_key_is_the_same_after_an_evaluation_and_for_a_copy():
    model, twin = (robcaps.build_model("efficient-capsnet", shape=(1, 28, 28), classes=3, seed=0) for _ in range(2))
    data = (torch.rand(2, 1, 28, 28), torch.tensor([0, 1]))
    before = evaluation_key(model, data, "vote-fgsm")
    robcaps.evaluate(model, data, "vote-fgsm")
    assert before == evaluation_key(model, data, "vote-fgsm") == evaluation_key(twin, data, "vote-fgsm")


def test_an_edit_to_a_module_that_the_model_imports_changes_the_key(tmp_path, monkeypatch):
    (tmp_path / "own_helper.py").write_text("def flat(images): return images.flatten(1)\n")
    (tmp_path / "own_net.py").write_text(
        "import own_helper\nfrom torch import nn\n"
        "class Net(nn.Linear):\n    def forward(self, images): return super().forward(own_helper.flat(images))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model, data = importlib.import_module("own_net").Net(48, 3), problem()[1]
    before = evaluation_key(model, data, "pgd")
    assert evaluation_key(model, data, "pgd") == before
    (tmp_path / "own_helper.py").write_text("def flat(images): return images.flatten(1).detach()\n")
    assert evaluation_key(model, data, "pgd") != before


def test_a_model_without_source_is_never_served_a_stored_result(trials, tmp_path):
    model, data = problem(4)
    unseen = type("Net", (Apply,), {"__module__": "a_notebook"})(model, lambda inner, images: inner(images))
    for count in (1, 2):
        robcaps.evaluate(unseen, data, "fgsm", eps=0.01, store=tmp_path)
        assert trials["count"] == count
    assert not list(tmp_path.iterdir())
    assert evaluation_key(unseen, data, "fgsm") != evaluation_key(unseen, data, "fgsm")


RUN = "run --model lenet --set train.epochs=0.1 --attack pgd --steps 2 --eps 0.1 --samples 60 --json --out"
TRAIN = "train --model lenet --set epochs=0.1"


def test_ctrl_c_gives_one_line_and_the_run_resumes(trials, tmp_path, monkeypatch):
    monkeypatch.setattr("robcaps.cli.running.write_out", lambda *_: None)
    trials["stop_at"] = 1
    stopped = robcaps_(RUN, tmp_path)
    assert (stopped.exit_code, stopped.stdout) == (130, "")
    assert stopped.stderr.splitlines()[-1].startswith("Interrupted.")
    trials["stop_at"] = None
    resumed = robcaps_(RUN, tmp_path)
    assert "Resuming" in resumed.stderr
    trials.update(count=0, stop_at=0)
    assert robcaps_(RUN, tmp_path).stdout == resumed.stdout


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)),
        safetensors.SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)"),
        RuntimeError("[enforce fail at inline_container.cc:664] . unexpected pos 704 vs 598"),
    ],
)
def test_a_full_disk_gives_one_line_and_leaves_no_broken_file(error, monkeypatch):
    def half_written(path, content):
        path.write_text("half")
        raise error

    monkeypatch.setattr(Path, "write_bytes", half_written)
    failed = robcaps_(TRAIN)
    assert failed.exit_code == 1
    assert failed.stderr.splitlines()[-1].startswith("Error: the disk is full")
    assert [file.suffix for file in cache_dir().glob("models/*")] in ([], [".lock"])


def test_a_budget_error_among_attacks_names_the_attack():
    refused = robcaps_("run --model lenet --attack one-pixel --attack pgd --eps 3")
    assert refused.exit_code == 2
    assert "For pgd:" in in_one_line(refused.stderr)


def test_the_key_tells_apart_tables_that_differ_only_in_their_keys():
    model, data = problem()
    keys = set()
    for merged in ({0: 1}, {2: 1}):
        model.merged_classes = merged
        keys.add(evaluation_key(model, data))
    assert len(keys) == 2


@pytest.mark.parametrize(
    ("line", "helper"),
    [
        ("from own_parts.ops import same", "own_parts/ops.py"),
        ("import math, own_ops; same = own_ops.same", "own_ops.py"),
    ],
)
@pytest.mark.parametrize("is_forgotten", [False, True])
def test_an_edit_that_moves_only_gradients_changes_the_key(line, helper, is_forgotten, tmp_path):
    (tmp_path / "own_parts").mkdir()
    (tmp_path / "net.py").write_text(
        f"{line}\nfrom torch import nn\n"
        "class Net(nn.Linear):\n    def forward(self, images): return super().forward(same(images).flatten(1))\n"
        "def make(): return Net(4, 2)\n"
    )
    sizes, data, keys = {"shape": (1, 2, 2), "classes": 2, "seed": 0}, (torch.rand(2, 1, 2, 2), torch.arange(2)), []
    for body in ("images", "images", "images.detach() + 0 * images"):
        (tmp_path / helper).write_text(f"def same(images): return {body}\n")
        model = robcaps.build_model(f"{tmp_path / 'net.py'}:make", **sizes)
        if is_forgotten:
            sys.modules.pop(helper.partition("/")[0].removesuffix(".py"))
        keys.append(evaluation_key(model, data, "fgsm", eps=0.1))
    assert keys[0] == keys[1] != keys[2]
