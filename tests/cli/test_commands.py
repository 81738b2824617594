import json
import os
import subprocess
import sys

import pytest
import torch
from PIL import Image

import robcaps
from robcaps_core.storage import cache_dir
from tests.cli.commands import robcaps_
from tests.toys import digits

TINY = "--model shallowcaps --set model.filters=4 --set train.epochs=0.15"


def test_run_trains_once_and_writes_everything(tmp_path):
    line = f"run {TINY} --attack vote-pgd --attack fgsm --steps 5 --eps 0.3,2/255 --samples 20 --out"
    first = robcaps_(line, tmp_path, "--json")
    assert first.exit_code == 0
    assert "Training shallowcaps" in first.stderr
    assert "robcaps train --model shallowcaps --dataset mnist-5k --recipe fast --set=model.filters=4" in first.stderr
    results = json.loads(first.stdout)
    assert [(r["attack"]["name"], r["attack"].get("steps")) for r in results] == [
        ("vote-pgd", 5),
        ("fgsm", 1),
        ("worst-case", None),
    ]
    assert [point["eps"] for point in results[0]["points"]] == [2 / 255, 0.3]
    assert json.loads((tmp_path / "results.json").read_text()) == results
    pictures = sorted(tmp_path.glob("*.png"))
    assert [picture.name.split("-")[0] for picture in pictures] == ["accuracy.png", "examples", "examples"]
    assert all(Image.open(picture).convert("L").getextrema()[0] < 50 for picture in pictures)

    second = robcaps_(line, tmp_path)
    assert "Training" not in second.stderr
    assert f"2/255 {results[0]['points'][0]['robust_accuracy']:.2%}" in " ".join(second.stdout.split())
    assert not (tmp_path / "results-earlier-1.json").exists()  # the stored results are the same

    robcaps_(line, tmp_path, "--seed", 1)
    assert json.loads((tmp_path / "results-earlier-1.json").read_text()) == results


def test_train_several_seeds_and_score_a_checkpoint(tmp_path):
    summary = json.loads(
        robcaps_(f"train {TINY} --routing self --seeds 2 --json --out", tmp_path / "m.safetensors").stdout
    )
    first, second = (run["test_accuracy"] for run in summary["runs"])
    assert summary["test_accuracy"] == pytest.approx((first + second) / 2)
    assert summary["deviation"] == pytest.approx(abs(first - second) / 2**0.5)
    assert {"m-seed1.safetensors", "m-seed1-curves.png", "m-seed1-reconstructions.png"} < {
        f.name for f in tmp_path.iterdir()
    }
    (result,) = json.loads(
        robcaps_("run --model shallowcaps --samples all --json --weights", tmp_path / "m-seed1.safetensors").stdout
    )
    assert (result["clean_accuracy"], result["points"], result["model"]["routing"]["name"]) == (second, [], "self")


def test_train_overwrites_nothing_but_a_checkpoint(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert robcaps_(f"train {TINY} --out", tmp_path / "notes.txt").exit_code == 2
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --model deepcap --attack pgd", "Did you mean 'deepcaps'?"),
        ("run --model deepcaps --attack votepgd", "Did you mean 'vote-pgd'?"),
        ("run --model deepcaps --dataset mnist5k", "Did you mean 'mnist-5k'?"),
        ("run --model deepcaps --routing dinamic", "Did you mean 'dynamic'?"),
        ("run --model deepcaps --recipe quik", "Did you mean 'quick'?"),
        ("run --model deepcaps --attack pgd --eps 8", "Did you mean 8/255?"),
        ("run --model deepcaps --attack pgd --set stepz=3", "Did you mean 'steps'?"),
        ("run --model deepcaps --set trian.epochs=3", "Did you mean 'train'?"),
        ("run --model deepcaps --attack pgd --set steps", "option=value"),
        ("run --model deepcaps --attack pgd --samples many", "'all'"),
        ("run --model deepcaps --eps 0.1", "needs an attack"),
        ("run --model deepcaps --model lenet --attack vote-pgd", "lenet has no votes"),
        ("run --model lenet --routing self", "no routing"),
        ("run --model deepcaps --model lenet --weights a.pt", "one --weights for each"),
        ("run --model deepcaps --dataset ./nowhere/images", "does not exist"),
        (f"run --model deepcaps --out {os.devnull}/results", "as a folder"),
        ("run --attack pgd", "Name a model"),
        ("run --weights a.pt --recipe fast", "nothing is trained"),
        ("transfer --model deepcaps --attack pgd", "two models or more"),
        ("transfer --model deepcaps --model lenet --attack pgd --attack mim", "one attack"),
        ("transfer --model lenet --model resnet20 --attack vote-pgd", "None of the models can be a source"),
        ("transfer --model deepcaps --model lenet --attack pgd --eps 8", "Did you mean 8/255?"),
        (f"transfer --model deepcaps --model lenet --attack pgd --out {os.devnull}/results", "as a folder"),
        ("export --model lenet --out a.npz", "one model and one attack"),
        ("export --model lenet --attack pgd --out a.npz", "needs a budget"),
        ("export --model lenet --attack pgd --eps 0.1,0.2 --out a.npz", "one budget"),
        ("export --model lenet --attack pgd --eps 0.5/255 --out a.npz", "under one grey level"),
        ("export --model lenet --attack vote-pgd --eps 0.1 --out a.npz", "lenet has no votes"),
        ("export --model lenet --attack pgd --eps 0.1 --out a.png", "ends in .npz"),
        ("export --model lenet --attack pgd --eps 0.1 --out .", "overwrites nothing"),
        (f"export --model lenet --attack pgd --eps 0.1 --out {os.devnull}/a.npz", "as a folder"),
        ("export --recipe fast --out a.npz", "no model"),
        ("train --model deepcaps --set epoch=3", "Did you mean 'epochs'?"),
        ("info vote-pdg", "Did you mean 'vote-pgd'?"),
        ("list atacks", "Did you mean 'attack'?"),
    ],
)
def test_bad_input_is_named_before_any_training(line, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = robcaps_(line)
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert message in outcome.stderr
    assert not [*cache_dir().rglob("*.safetensors"), *tmp_path.iterdir()]


def test_a_users_model_and_text_pass_through_as_they_are(tmp_path):
    names = ["[red]", r"$\oops$", "\x1b[2Jclear"]
    images, labels = digits()
    for number, (image, label) in enumerate(zip(images[labels < 3][:60], labels[labels < 3], strict=False)):
        folder = tmp_path / "[bold]\x1b[2Jdata" / names[label]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray((image[0] * 255).byte().numpy()).save(folder / f"{number}.png")
    (tmp_path / "net.py").write_text(
        "from torch import nn\nprint(1234567)\n"
        "def make(classes): return nn.Sequential(nn.Flatten(), nn.Linear(784, classes))"
    )
    outcome = robcaps_(
        "run --attack pgd --eps 0.5 --model", f"{tmp_path}/net.py:make", "--dataset", folder.parent, "--out", tmp_path
    )
    assert outcome.exit_code == 0
    assert "[bold]" in outcome.stdout
    assert "1234567" not in outcome.stdout
    assert "\x1b" not in outcome.output
    assert (tmp_path / "examples.png").exists()
    assert sorted(robcaps.load_results(tmp_path / "results.json")[0].dataset["class_names"]) == sorted(names)


def test_list_and_info_read_the_declarations():
    listed = {entry["name"] for entry in json.loads(robcaps_("list attacks --json").stdout)}
    assert listed >= {prefix + name for prefix in ("", "vote-") for name in ("fgsm", "bim", "mim", "pgd")}
    (entry,) = json.loads(robcaps_("info vote-pgd --json").stdout)
    assert {option["name"]: option["default"] for option in entry["options"]}.items() >= {
        "steps": 40,
        "votes": True,
    }.items()
    assert "learning_rate" in robcaps_("info train").stdout


@pytest.mark.parametrize("line", ["--help", "--version", "list", "info deepcaps", "run --help", "export --help"])
def test_looking_around_does_not_import_torch(line):
    command = [sys.executable, "-X", "importtime", "-m", "robcaps", *line.split()]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in finished.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "numpy"}


@pytest.mark.full_data
@pytest.mark.parametrize("dataset", ["cifar10", "gtsrb"])
def test_real_colour_images_end_to_end(dataset, full_data):
    line = f"run --model deepcaps --dataset {dataset} --attack vote-pgd --steps 3 --samples 8 --json"
    line += " --set train.epochs=0.002 --set train.validation=0"
    (result,) = json.loads(robcaps_(line, "--data-dir", full_data).stdout)
    assert result["provenance"]["resolution"] == [3, 32, 32]
    assert result["model"]["classes"] == {"cifar10": 10, "gtsrb": 43}[dataset]
    assert result["points"][-1]["robust_accuracy"] <= result["clean_accuracy"]


@pytest.mark.cuda
def test_the_main_job_on_a_gpu():
    (result,) = json.loads(robcaps_("run --model deepcaps --attack vote-pgd --json").stdout)
    assert result["provenance"]["device"] == torch.cuda.get_device_name()
    assert result["clean_accuracy"] > 0.94
    assert result["points"][-1]["robust_accuracy"] < 0.02
