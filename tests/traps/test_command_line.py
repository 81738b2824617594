"""No bad input prints a traceback: the runner lets any exception through, which fails the test."""

import os
import shlex

import numpy
import pytest
import torch

import robcaps
from tests.cli.commands import robcaps_
from tests.datasets.writers import noise, picture, write

NETS = """
import sys
import torch
from torch import nn

class Net(nn.Linear):
    def __init__(self):
        super().__init__(64, 2)
        self.load_state_dict({"weight": torch.eye(2, 64), "bias": torch.tensor([1.0, 0])})
    def forward(self, images):
        return super().forward(self.first(images).flatten(1))
    def first(self, images):
        return images

class Broken(torch.autograd.Function):
    forward = staticmethod(lambda context, images: images.clone())
    backward = staticmethod(lambda context, gradient: {}["backward"])

def with_first(first):
    return type("Changed", (Net,), {"first": lambda self, images: first(images)})()

def raises(): raise ValueError("no weights here")
def exits(): sys.exit(3)
def asks(width): pass
def pair(): return Net(), "transform"
def nothing(): pass
def loses_the_path(): sys.path = sys.path[1:]
def lazy(): return nn.LazyConv3d(2, 99)
def wrong_size(): return nn.Linear(5, 2)
def text(): return with_first(lambda images: "scores")
def not_a_number(): return with_first(lambda images: images * torch.nan)
def no_forward(): return nn.Module()
def key_error(): return with_first(lambda images: {}["forward"])
def exits_in_forward(): return with_first(lambda images: sys.exit("done"))
def fails_later(): return with_first(lambda images: images.view(7, -1) if torch.is_grad_enabled() else images)
def fails_backward(): return with_first(lambda images: Broken.apply(images))
def in_place(): return with_first(lambda images: images.exp().add_(1))
number = 3
"""
SOUND = "--model nets.py:Net --dataset set.npz"
ATTACK = "--attack pgd --eps 0.1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    (root / "nets.py").write_text(NETS)
    numpy.savez(root / "set.npz", x=noise(20, 8, 8), y=numpy.arange(20) % 2)
    numpy.savez(root / "objects.npz", x=numpy.array([{}, {}]), y=[0, 1])
    numpy.save(root / "bare.npy", noise(4, 8, 8))
    for name, content in {
        "syntax.py": b"def make(:\n",
        "imports.py": b"import not_installed_anywhere",
        "latin.py": "name = 'café'".encode("latin-1"),
        "arguments.py": b"import argparse\nargparse.ArgumentParser().parse_args(['--model'])",
        "wide.csv": "file,label\na.png,cat".encode("utf-16"),
        "corrupt/a/1.png": b"<html>",
        "corrupt/b/1.png": b"",
    }.items():
        write(root / name, content)
    for suffix in (".py", ".pt", ".safetensors", ".npz", ".csv", ".json", ".toml"):
        (root / f"folder{suffix}").mkdir()
        (root / f"dangling{suffix}").symlink_to("nowhere")
        (root / f"loop{suffix}").symlink_to(f"loop{suffix}")
        write(root / f"junk{suffix}", noise(300).tobytes())
        write(root / f"empty{suffix}", b"")
        write(root / f"page{suffix}", b"<!DOCTYPE html>\n<html><body>Not found</body></html>")
    torch.save({"weight": torch.eye(2, 64).to_sparse(), "bias": torch.zeros(2)}, root / "sparse.pt")
    torch.save({0: torch.zeros(2)}, root / "numbered.pt")
    torch.save(torch.zeros(2), root / "tensor.pt")
    torch.save(torch.nn.Linear(64, 2), root / "whole.pt")
    write(root / "cut.pt", (root / "tensor.pt").read_bytes()[:200])
    robcaps.save_model(robcaps.build_model("lenet", shape=(1, 28, 28), classes=10), root / "lenet.safetensors")
    return root


@pytest.fixture
def refused(folder, monkeypatch):
    def run(line):
        outcome = robcaps_("", *shlex.split(line))
        assert (outcome.exit_code in (1, 2), "Error" in outcome.stderr) == (True, True), line
        assert "Traceback" not in outcome.output, line
        return outcome.stderr

    monkeypatch.chdir(folder)
    return run


def files(*suffixes):
    kinds = ("folder", "dangling", "loop", "junk", "empty", "page", "missing", "x" * 300, "\udcff", "~nobody-at-all/a")
    return [kind + suffix for kind in kinds for suffix in suffixes]


def test_the_sound_command_is_sound(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert robcaps_(f"run {SOUND} {ATTACK}").exit_code == 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("nets.py:raises", "nets.py, line 22 (ValueError: no weights here)"),
        ("nets.py:exits", "SystemExit: 3"),
        ("nets.py:asks", "width"),
        ("nets.py:pair", "returned a tuple"),
        ("nets.py:nothing", "returned a NoneType"),
        ("nets.py:loses_the_path", "returned a NoneType"),
        ("nets.py:number", "not a callable"),
        ("nets.py:lazy", "Building nets.py:lazy failed"),
        ("nets.py:wrong_size", "fails on float32 images of 1×8×8"),
        ("nets.py:text", "AttributeError"),
        ("nets.py:not_a_number", "NaN"),
        ("nets.py:no_forward", "forward"),
        ("nets.py:key_error", "forward pass at"),
        ("nets.py:exits_in_forward", "SystemExit: done"),
        ("nets.py:fails_later", "forward pass at"),
        ("nets.py:fails_backward", "backward pass at"),
        ("nets.py:in_place", "cannot be differentiated"),
        ("syntax.py:make", "syntax.py, line 1"),
        ("imports.py:make", "not_installed_anywhere"),
        ("latin.py:make", "SyntaxError"),
        ("arguments.py:make", "SystemExit"),
    ],
)
def test_a_faulty_model_is_named(refused, model, message):
    for command in ("run", f"transfer --model {model}", "export --out never.npz"):
        assert message in refused(f"{command} --model {model} --dataset set.npz {ATTACK} --set early_stop=false")


def test_a_faulty_factory_is_named_in_training(refused):
    for name in ("raises", "pair", "wrong_size", "not_a_number"):
        refused(f"train --model nets.py:{name} --dataset set.npz")


@pytest.mark.parametrize("name", ["key_error", "fails_later"])
def test_a_model_that_fails_in_training_is_named(refused, name):
    assert "forward pass at" in refused(f"train --model nets.py:{name} --dataset set.npz")


@pytest.mark.filterwarnings("ignore:Validating sparse")
def test_bad_files(refused):
    for name in files(".py"):
        refused(f"run --model {name}:make --dataset set.npz")
    for name in (*files(".pt", ".safetensors"), "sparse.pt", "numbered.pt", "tensor.pt", "whole.pt", "cut.pt", "''"):
        refused(f"run {SOUND} --weights {name}")
    assert "built for images of 1×28×28" in refused("run --weights lenet.safetensors --dataset set.npz")
    for name in (*files(".npz", ".csv"), "objects.npz", "bare.npy", "wide.csv", "corrupt", "nets.py", "''", os.devnull):
        refused(f"run --model nets.py:Net --dataset {name} --set dataset.test_share=1")
    for name in ("folder.csv", "loop.csv", "junk.csv", "empty.csv", "missing.csv", "~nobody-at-all/a", os.devnull):
        refused(f"run {SOUND} --set dataset.classes={name}")


def test_bad_folders(refused):
    for name in ("set.npz", "set.npz/below", "loop.pt", "dangling.pt/below", "x" * 300, "~nobody-at-all/a"):
        refused(f"run {SOUND} --out {name}")
        refused(f"transfer {SOUND} --model nets.py:Net {ATTACK} --out {name}")
        refused(f"export --dataset set.npz --out {name}")
        refused(f"run --model lenet --dataset cinic10 --data-dir {name}")


HUGE = "9" * 30


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("--eps", ["nan", "inf", "-1", "1e999", "1e300", "1/0", "''", ",", "8", "0.1;0.2", "\udcff"]),
        ("--steps", ["0", "-1", "1.5", "1e3", "''", "²", HUGE]),
        ("--samples", ["0", "-1", "0.5", "none", "''"]),
        ("--batch-size", ["0", "-1", "x", HUGE]),
        ("--seed", ["-1", "x", HUGE]),
        ("--device", ["''", "cuda:99", "cpu:x", "meta", "0", "\udcff"]),
        ("--mean", ["nan", "1,1", "125", "a,b,c", "[]"]),
        ("--std", ["0", "-1", "1e-300", "inf"]),
        ("--norm", ["l7", "''", "water-cover"]),
        ("--set", ["=", "=1", ".=1", "a.b.c=1", f"restarts={HUGE}", f"draws={HUGE}", "step_size=-1", "model.scores=x"]),
        ("--set", [f"dataset.size={HUGE}", "dataset.crop=0", "dataset.test_share=nan", "dataset.classes=a,a"]),
    ],
)
def test_absurd_values(refused, option, values):
    for value in values:
        refused(f"run {SOUND} --attack pgd {'' if option == '--eps' else '--eps 0.1'} {option}={value}")


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"--set {value}" for value in ("epochs=nan", "epochs=-1", "batch_size=0", "learning_rate=-1", "seed=-1")),
        *(f"--out {name}" for name in ("set.npz", "folder.pt", "set.npz/below", "x" * 300)),
        *("--seeds 0", "--recipe ''", "--defence ''", "--dataset junk.npz", "--dataset corrupt"),
    ],
    ids=lambda arguments: arguments[:30],
)
def test_bad_training(refused, arguments):
    refused(f"train {SOUND} {arguments}")


def test_bad_results_and_studies(refused):
    for name in files(".json")[:-1]:
        refused(f"report {name}")
    for name in files(".toml")[:-1]:
        refused(f"study {name} --out never")


def test_folder_names_in_another_encoding_stay_apart(tmp_path):
    try:
        for shade, name in enumerate((b"caf\xe9", b"caf\xe8")):
            picture(tmp_path / "photos" / os.fsdecode(name) / "1.png", 200 * shade)
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only Unicode names")
    line = f"export --dataset {tmp_path}/photos --set dataset.test_share=1 --out {tmp_path}/copy.npz"
    assert robcaps_(line).exit_code == 0
    assert robcaps.load_dataset(tmp_path / "copy.npz").class_names == ("caf\\xe8", "caf\\xe9")
