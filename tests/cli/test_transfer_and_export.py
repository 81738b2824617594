import json
import re
import shlex
from pathlib import Path

import pytest
import torch
from PIL import Image

import robcaps
from tests.cli.commands import in_one_line, robcaps_
from tests.manual.pages import run_first_example

LENET = Path(__file__).parents[1] / "stored/format-1/lenet.safetensors"


def test_transfer_shows_and_writes_the_same_matrix(tmp_path):
    line = "transfer --model shallowcaps --model lenet --set model.filters=4 --set train.epochs=0.15"
    line += " --attack vote-fgsm --eps 0.1,0.3 --samples 20 --out"
    stored = json.loads(robcaps_(line, tmp_path, "--json").stdout)
    matrix = robcaps.load_transfer(tmp_path / "transfer.json")
    assert matrix.to_dict() == stored
    assert [(cell["source"], cell["target"]) for cell in stored["cells"][:2]] == [
        ("shallowcaps", "shallowcaps"),
        ("shallowcaps", "lenet"),
    ]
    assert Image.open(tmp_path / "transfer.png").convert("L").getextrema()[0] < 50

    shown = in_one_line(robcaps_(line, tmp_path).stdout)
    own, other = (matrix.cell("shallowcaps", target, 0.3).accuracy for target in matrix.names)
    assert f"from A: accuracy {own.value:.1%} ({100 * own.low:.1f}–{100 * own.high:.1f}) {other.value:.1%}" in shown
    assert "B is only a target" in shown
    assert json.loads((tmp_path / "transfer-earlier-1.json").read_text()) == stored


@pytest.mark.parametrize("name", ["pgd.npz", "[bold] pgd"])
def test_run_confirms_the_accuracy_that_export_reports(name, tmp_path):
    line = "export --attack pgd --steps 5 --eps 0.1 --samples 40 --weights"
    shown = robcaps_(line, LENET, "--out", tmp_path / name).stdout
    (dataset,) = shlex.split(re.search("--dataset (.*)", shown)[1])
    (result,) = json.loads(robcaps_("run --json --weights", LENET, "--dataset", dataset).stdout)
    assert result["samples"] == 40
    assert 0 < result["clean_accuracy"] < 0.9
    assert f"As saved: accuracy {result['clean_accuracy']:.2%}" in shown
    assert "8-bit images can use 25" in shown


def test_export_with_no_model_saves_the_whole_test_split(tmp_path):
    printed = json.loads(robcaps_("export --json --out", tmp_path / "digits.npz").stdout)
    assert robcaps.load_dataset(printed["read_back"]).digest() == robcaps.load_dataset("mnist-5k").digest()


@pytest.mark.full_data
@pytest.mark.parametrize("dataset", ["affcifar", "affgtsrb"])
def test_an_affine_set_comes_back_from_png_files(dataset, full_data, tmp_path):
    line = f"export --dataset {dataset} --samples 30 --json --data-dir"
    printed = json.loads(robcaps_(line, full_data, "--out", tmp_path / "set").stdout)
    original, saved = robcaps.load_dataset(dataset, data_dir=full_data), robcaps.load_dataset(printed["read_back"])
    indices = torch.tensor(printed["records"]["index"])
    rows = [
        sorted(zip(labels.tolist(), images.flatten(1).tolist(), strict=True))
        for images, labels in (original.batch(indices), saved.tensors())
    ]
    assert rows[0] == rows[1]
    assert saved.class_names in (original.class_names, ())


def test_the_examples_in_the_docs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(robcaps, "load_model", lambda *_, real=robcaps.load_model, **__: real(weights=LENET))
    matrix = run_first_example("docs/transfer.md", monkeypatch).matrix
    assert matrix.matrix("transfer_rate").tolist() == [[1, 1], [1, 1]]
    assert len(run_first_example("docs/export.md", monkeypatch).test) == 200
