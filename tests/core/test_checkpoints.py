import dataclasses
from pathlib import Path

import pytest
import safetensors.torch
import torch

import robcaps
from robcaps_core.models import checkpoints
from tests.toys import digits, small_cnn, trained_cnn

FACTORY = """
from torch import nn
def make():
    trunk = [nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 5, 2), nn.ReLU()]
    return nn.Sequential(*trunk, nn.Flatten(), nn.Linear(512, 10))
"""


@pytest.fixture
def factory(tmp_path):
    (tmp_path / "net.py").write_text(FACTORY)
    return f"{tmp_path}/net.py:make"


@pytest.fixture
def saved(tmp_path):
    routing = robcaps.Choice("dynamic", iterations=2)
    model = robcaps.build_model(
        "shallowcaps", shape=(1, 28, 28), classes=10, filters=4, routing=routing, mean=0.1, std=0.3
    )
    robcaps.save_model(model, tmp_path / "model.safetensors")
    return model.eval(), tmp_path / "model.safetensors"


def test_a_checkpoint_rebuilds_its_model_whole(saved):
    model, path = saved
    for loaded in (robcaps.load_model(weights=path), robcaps.load_model("shallowcaps", "mnist-5k", weights=path)):
        assert loaded.card == model.card
        assert torch.equal(loaded(digits()[0][:4]), model(digits()[0][:4]))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"name": "deepcaps"}, "holds model shallowcaps, not deepcaps"),
        ({"routing": "self"}, "holds routing dynamic, not self"),
        ({"routing": robcaps.Choice("dynamic", iterations=3)}, "holds iterations 2, not 3"),
        ({"name": "shallowcaps", "filters": 8}, "holds filters 4, not 8"),
        ({"mean": 0.5}, "holds mean"),
    ],
)
def test_a_request_that_contradicts_the_checkpoint_is_refused(saved, request_, message):
    with pytest.raises(robcaps.RobcapsError, match=message):
        robcaps.load_model(weights=saved[1], **request_)


def test_a_later_format_is_refused(saved, monkeypatch):
    monkeypatch.setattr(checkpoints, "FORMAT", 0)
    with pytest.raises(robcaps.RobcapsError, match="has format 1"):
        robcaps.load_model(weights=saved[1])


def test_a_failed_write_keeps_the_old_file(saved, monkeypatch):
    model, path = saved
    before = path.read_bytes()

    def full_disk(self, content):
        with self.open("wb") as file:
            file.write(content[:100])
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        robcaps.save_model(model, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "save",
    [
        lambda state, path: safetensors.torch.save_file(state, path),
        lambda state, path: torch.save(state, path),
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
        lambda state, path: torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}}, path),
    ],
)
def test_foreign_weights_load_into_a_users_module(factory, save, tmp_path):
    save(trained_cnn().state_dict(), tmp_path / "weights.bin")
    loaded = robcaps.load_model(factory, "mnist-5k", weights=tmp_path / "weights.bin", mean=0.25, std=0.5)
    images = digits()[0][:8]
    torch.testing.assert_close(loaded(images), trained_cnn()((images - 0.25) / 0.5))


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_text("<!DOCTYPE html><html>Not found</html>"), "not a plain state dict|not a weights"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(safetensors.torch.save(trained_cnn().state_dict())[:-50]), "truncated"),
        (lambda path: torch.save({"state_dict": Trap(path.with_name("ran"))}, path), "could run code"),
        (lambda path: torch.save({"epoch": 3}, path), "holds no state dict"),
        (lambda path: torch.save({"0.weight": torch.zeros(3)}, path), r"5 missing.*1 of another shape"),
        (lambda path: None, "no weights file"),
    ],
)
def test_bad_weights(factory, write, message, tmp_path):
    write(tmp_path / "weights.pt")
    with pytest.raises(robcaps.RobcapsError, match=message):
        robcaps.load_model(factory, "mnist-5k", weights=tmp_path / "weights.pt")
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_runs_no_file_that_the_user_did_not_name(factory, tmp_path):
    robcaps.save_model(robcaps.train(factory, "mnist-5k", epochs=0.1), tmp_path / "own.safetensors")
    assert robcaps.load_model(factory, weights=tmp_path / "own.safetensors").card.training["recipe"] == "quick"
    (tmp_path / "net.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(robcaps.RobcapsError, match="runs no code"):
        robcaps.load_model(weights=tmp_path / "own.safetensors")
    assert not (tmp_path / "ran").exists()


def test_a_factory_that_loads_its_own_weights_is_not_trained_over(tmp_path):
    torch.save(trained_cnn().state_dict(), tmp_path / "own.pt")
    loader = f"""
import torch
def ready():
    net = make()
    net.load_state_dict(torch.load({str(tmp_path / "own.pt")!r}))
    return net
"""
    (tmp_path / "net.py").write_text(FACTORY + loader)
    images = digits()[0][:8]
    torch.testing.assert_close(
        robcaps.load_model(f"{tmp_path}/net.py:ready", "mnist-5k")(images), trained_cnn()(images)
    )
    assert robcaps.load_model(
        f"{tmp_path}/net.py:make", "mnist-5k", recipe=robcaps.Choice("quick", epochs=0.1)
    ).card.training


@pytest.mark.parametrize(
    ("name", "message"),
    [("net.py", "Name the function"), ("net.py:mkae", "Did you mean 'make'"), ("no.py:make", "not exist")],
)
def test_bad_factories(factory, name, message, tmp_path):
    with pytest.raises(robcaps.RobcapsError, match=message):
        robcaps.load_model(f"{tmp_path}/{name}", "mnist-5k")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"training": {"dataset": "mnist", "source": "mnist", "seen": []}}, "come from the training split of mnist"),
        ({"class_names": tuple("1023456789")}, "another order"),
        ({"class_names": tuple("012")}, "has 3 classes"),
        ({"shape": (3, 32, 32)}, "built for images of 3×32×32"),
    ],
)
def test_a_model_is_not_scored_on_the_wrong_data(saved, change, message):
    model, _ = saved
    model.card = dataclasses.replace(model.card, **change)
    with pytest.raises(robcaps.RobcapsError, match=message):
        robcaps.evaluate(model, "mnist-5k")


def test_a_wrapped_modules_normalisation_is_saved_with_it(factory, tmp_path):
    trained = robcaps.train(robcaps.wrap(small_cnn(), mean=0.13, std=0.31), "mnist-5k", epochs=0.1)
    robcaps.save_model(trained, tmp_path / "own.safetensors")
    images = digits()[0][:8]
    assert torch.equal(robcaps.load_model(factory, weights=tmp_path / "own.safetensors")(images), trained(images))


def test_two_projects_with_the_same_module_names_keep_their_own(tmp_path):
    scores = []
    for project, sign in (("a", 1), ("b", -1)):
        (tmp_path / project / "layers").mkdir(parents=True)
        (tmp_path / project / "layers/sign.py").write_text(f"SIGN = {sign}")
        (tmp_path / project / "net.py").write_text(
            "from torch import nn\nfrom layers.sign import SIGN\n"
            "def make():\n    net = nn.Sequential(nn.Flatten(), nn.LazyLinear(2))\n"
            "    net.register_forward_hook(lambda net, inputs, output: SIGN * output)\n    return net"
        )
        model = robcaps.build_model(f"{tmp_path}/{project}/net.py:make", shape=(1, 2, 2), classes=2, seed=0)
        scores.append(model(torch.ones(3, 1, 2, 2)))
    assert torch.equal(scores[0], -scores[1])
