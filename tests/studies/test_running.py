"""What a study runs, what it reuses, and what it never reuses."""

import importlib
import json
import shutil
from pathlib import Path

import numpy
import pytest
import torch

import robcaps
from robcaps.study.api import Study
from robcaps_core import storage
from robcaps_core.plugins.registry import registry
from tests.cli.commands import in_one_line, robcaps_
from tests.studies.tiny import TINY, TINY_TOML, run, verdicts, watching
from tests.toys import digits


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.glob("results/*/*")}


def write_digits(path, flipped=False):
    parts = {}
    for split, step in (("train", 20), ("test", 50)):
        images, labels = (column[::step] for column in digits(split))
        images = images.flip(3) if flipped and split == flipped else images
        parts |= {f"{split}_images": (images[:, 0] * 255).round().byte().numpy(), f"{split}_labels": labels.numpy()}
    numpy.savez(path, **parts)


def test_a_cell_is_what_evaluate_gives(tmp_path):
    compendium, _ = run(tmp_path, seeds=[3])
    model = robcaps.train("lenet", "mnist-5k", seed=3, retrain=True, **TINY["train"])
    expected = robcaps.evaluate(model, "mnist-5k", "pgd", steps=3, eps=TINY["eps"], samples=24)
    (cell,) = compendium.cells
    assert cell.outcome.records.to_dict() == expected.records.to_dict()
    assert cell.outcome.model["weights_sha256"] == expected.model["weights_sha256"]
    assert cell.outcome.examples


def test_each_model_is_trained_once_and_nothing_is_redone(tmp_path):
    blocks = [{"name": "a"}, {"name": "b", "attacks": [*TINY["attacks"], "fgsm"]}]
    first, diary = run(tmp_path, seeds=2, block=blocks)
    assert (diary.trained, len(diary.measured)) == (2, 4)
    assert [cell.labels["attack"] for cell in first.cells].count("worst of pgd, fgsm") == 2
    stored = files_in(tmp_path)
    for bulk in (storage.cache_dir(), tmp_path / "models"):
        shutil.rmtree(bulk)
        again, diary = run(tmp_path, seeds=2, block=blocks)
        assert (diary.trained, diary.measured, files_in(tmp_path)) == (0, [], stored)
        assert verdicts(again) == verdicts(first)


@pytest.mark.parametrize(
    ("change", "trainings"),
    [
        ({"attacks": [{"name": "pgd", "steps": 4}]}, 0),
        ({"eps": [0.05, 0.2]}, 0),
        ({"sample_seed": 1}, 0),
        ({"train": TINY["train"] | {"learning_rate": 0.002}}, 1),
    ],
)
def test_a_changed_option_is_run_and_the_old_result_is_kept(tmp_path, change, trainings):
    first, _ = run(tmp_path)
    _, diary = run(tmp_path, **change)
    assert (diary.trained, len(diary.measured)) == (trainings, 1)
    back, diary = run(tmp_path)
    assert (diary.measured, verdicts(back)) == ([], verdicts(first))


def test_changed_weights_are_measured_again(tmp_path):
    def hash_after_saving(seed):
        robcaps.save_model(robcaps.build_model("lenet", shape=(1, 28, 28), classes=10, seed=seed), tmp_path / "w.st")
        compendium, _ = run(tmp_path / "out", models=[{"weights": str(tmp_path / "w.st")}], seeds=3)
        (cell,) = compendium.cells  # one checkpoint is not three seeds
        return cell.outcome.model["weights_sha256"]

    assert hash_after_saving(0) != hash_after_saving(1)


def test_weights_replaced_in_the_folder_are_measured_again(tmp_path):
    first, _ = run(tmp_path, seeds=2)
    one, other = sorted(tmp_path.glob("models/*/weights.safetensors"))
    shutil.copy(other, one)
    second, diary = run(tmp_path, seeds=2)
    assert len(diary.measured) == 1
    assert verdicts(second)[0][3:] == verdicts(first)[1][3:]


def test_changed_data_is_measured_again_and_outdates_cells_outside_the_filter(tmp_path):
    study = TINY | {"datasets": [str(tmp_path / "own.npz")], "attacks": ["fgsm", "none"]}
    write_digits(tmp_path / "own.npz")
    run(tmp_path / "out", study)
    write_digits(tmp_path / "own.npz", flipped="test")
    compendium, diary = run(tmp_path / "out", study, only="attack=fgsm")
    assert (diary.trained, [cell.status for cell in compendium.cells]) == (0, ["done", "pending"])
    write_digits(tmp_path / "own.npz", flipped="train")
    _, diary = run(tmp_path / "out", study)
    assert (diary.trained, len(diary.measured)) == (1, 2)


def test_damaged_files_are_made_again(tmp_path):
    first, _ = run(tmp_path)
    for file in [*tmp_path.glob("results/*/*.json"), *tmp_path.glob("models/*/*")]:
        file.write_bytes(file.read_bytes()[:200])
    assert [cell.status for cell in robcaps.read_study(tmp_path).cells] == ["pending"]
    assert verdicts(run(tmp_path)[0]) == verdicts(first)


class Brittle(robcaps.Attack):
    breaks = True

    def __init__(self, options):
        super().__init__(options)
        self.threat = registry().create("threat", "linf")

    def run(self, trial):
        if Brittle.breaks:
            raise ZeroDivisionError("[red]it broke")
        return trial.images


def test_one_failing_cell_stops_no_other_and_is_tried_again(tmp_path, monkeypatch):
    (tmp_path / "s.toml").write_text(TINY_TOML + 'attacks = ["brittle", "fgsm"]')
    robcaps.register(robcaps.Plugin("attack", "brittle", "Fails.", Brittle, robcaps.AttackOptions))
    try:
        ran = robcaps_("study --out", tmp_path / "out", tmp_path / "s.toml")
        assert ran.exit_code == 1
        assert "ZeroDivisionError: [red]it broke" in ran.stdout
        assert "Cells: 1 failed, 1 done." in ran.stdout
        assert "it broke" in (tmp_path / "out/report.html").read_text("utf-8")
        monkeypatch.setattr(Brittle, "breaks", False)
        compendium, diary = run(tmp_path / "out", attacks=["brittle", "fgsm"])
    finally:
        registry().remove("attack", "brittle")
    assert ({cell.status for cell in compendium.cells}, len(diary.measured)) == ({"done"}, 1)


def test_a_model_that_cannot_be_trained_is_tried_once(tmp_path):
    diverging = {"name": "lenet", "label": "wild", "train": {"optimiser": "sgd", "learning_rate": 1e30}}
    compendium, diary = run(tmp_path, models=[diverging, "lenet"], attacks=["none", "fgsm"])
    assert [cell.status for cell in compendium.cells] == ["failed", "failed", "done", "done"]
    assert ("diverged" in compendium.cells[1].reason, diary.trained) == (True, 2)


def test_absent_data_and_an_attack_that_does_not_fit_are_not_run(tmp_path):
    study = TINY | {"models": ["lenet", "efficient-capsnet"], "attacks": ["vote-fgsm"], "samples": 4}
    compendium, _ = run(tmp_path, study, datasets=["covid-cxr", "mnist-5k"], train={"epochs": 0.01, "validation": 0})
    assert [cell.status for cell in compendium.cells] == ["not run", "not run", "not run", "done"]
    assert "votes" in compendium.cells[2].reason


def test_a_transfer_on_resized_images(tmp_path):
    models = ["lenet", {"name": "lenet", "label": "longer", "train": {"epochs": 0.5}}]
    compendium, _ = run(tmp_path, models=models, transfer=True, datasets=[{"name": "mnist-5k", "resize": 20}])
    (cell,) = compendium.cells
    assert list(cell.outcome.sources) == ["lenet", "longer"]
    assert cell.outcome.sources["lenet"].provenance["resolution"] == [1, 20, 20]
    assert cell.outcome.clean["longer"].clean_accuracy > 0.3  # chance is 0.1


def test_a_dry_run_counts_what_is_left_and_writes_nothing(tmp_path):
    (tmp_path / "s.toml").write_text(TINY_TOML + 'attacks = ["none", "fgsm"]\nseeds = 3')
    line = ("study --dry-run --out", tmp_path / "out", tmp_path / "s.toml")
    assert "All 6 0 0 3" in in_one_line(robcaps_(*line).stdout)
    assert not (tmp_path / "out").exists()
    assert not list(storage.cache_dir().rglob("*.safetensors"))
    robcaps.run_study(tmp_path / "s.toml", tmp_path / "out", only="seed=1", report=False)
    assert "All 6 2 0 2" in in_one_line(robcaps_(*line).stdout)


def test_the_estimate_grows_with_the_work(tmp_path, monkeypatch):
    ticks = iter(range(10**9))
    monkeypatch.setattr("robcaps.study.estimate._now", lambda: next(ticks) * 0.2)  # a clock that times nothing
    (short,), (long,) = (
        Study(TINY | {"samples": 24 * factor, "train": {"epochs": factor, "validation": 0}}, tmp_path)
        .forecast()
        .values()
        for factor in (1, 10)
    )
    assert short.training_seconds == pytest.approx(4000 // 64 * 0.2)
    assert long.training_seconds == pytest.approx(10 * short.training_seconds)
    assert long.attack_seconds == pytest.approx(10 * short.attack_seconds)


def test_a_folder_that_is_not_ours_is_left_alone(tmp_path):
    assert robcaps.read_study(tmp_path) is None
    for content, message in (({"mine": 1}, "not a robcaps study"), ({"format": 99}, "Upgrade")):
        (tmp_path / "study.json").write_text(json.dumps(content))
        with pytest.raises(robcaps.RobcapsError, match=message):
            run(tmp_path)
        assert json.loads((tmp_path / "study.json").read_text()) == content


def test_the_callers_random_state_is_untouched(tmp_path):
    before = torch.get_rng_state()
    run(tmp_path)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("package", "trainings", "cells"),
    [("robcaps_cnn", 1, 1), ("robcaps_attack_gradient", 0, 1), ("robcaps", 0, 0)],
)
def test_edited_source_outdates_only_what_it_determines(tmp_path, monkeypatch, package, trainings, cells):
    run(tmp_path)
    edited, read = Path(importlib.import_module(package).__file__), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda file: read(file) + b"\n" * (file == edited))
    _, diary = run(tmp_path)
    assert (diary.trained, len(diary.measured)) == (trainings, cells)


def test_a_model_edited_during_the_study_is_not_filed_as_the_first(tmp_path, monkeypatch):
    def write(layer):
        layers = f"nn.Flatten(), nn.Linear(784, 10), nn.{layer}()"
        (tmp_path / "net.py").write_text(f"from torch import nn\ndef make(): return nn.Sequential({layers})\n")

    study = TINY | {"models": [f"{tmp_path / 'net.py'}:make"], "seeds": 2}
    write("Identity")
    with watching() as diary:
        monkeypatch.setattr(diary, "note", lambda text: text.endswith("to go).") and write("Tanh"))
        cells = robcaps.run_study(study, tmp_path / "out", report=False).cells
    assert ["changed during the study" in cell.reason for cell in cells] == [True, True]
    write("Identity")
    assert verdicts(run(tmp_path / "out", study)[0]) == verdicts(run(tmp_path / "fresh", study)[0])


def test_a_model_from_a_folder_without_init_is_trained_once_for_each_source(tmp_path):
    (tmp_path / "bare_parts").mkdir()
    (tmp_path / "net.py").write_text("from bare_parts.body import Net\ndef make(): return Net(784, 10)\n")
    trained = []
    for pixels in ("x", "x", "x * 2"):
        (tmp_path / "bare_parts/body.py").write_text(
            "from torch import nn\nclass Net(nn.Linear):\n"
            f"    def forward(self, x): return super().forward(({pixels}).flatten(1))\n"
        )
        trained.append(run(tmp_path / "out", models=[f"{tmp_path / 'net.py'}:make"])[1].trained)
    assert trained == [1, 0, 1]


def test_given_weights_sit_out_a_defence_that_needs_training(tmp_path):
    robcaps.save_model(robcaps.build_model("lenet", shape=(1, 28, 28), classes=10), tmp_path / "w.st")
    study = TINY | {"models": [{"weights": str(tmp_path / "w.st")}, "lenet"], "defences": ["none", "pgd-at"]}
    (reason,) = Study(study, tmp_path / "out").not_run
    assert "not trained with pgd-at" in reason
