"""Unusual data, models and callers get the result of the plain ones, and nothing of the caller's changes."""

import collections
import contextlib
import copy
import types

import pytest
import torch
from torch import nn

import robcaps
from tests.core.test_side_effects import awkward_model, snapshot
from tests.toys import Apply
from tests.traps.ways_in import budget, evaluate, every_attack, export, fit_for, needs, problem, train, transfer


class Fixed(nn.Module):
    """The same scores with no parameters or buffers."""

    def __init__(self, model, dtype=torch.float32):
        super().__init__()
        self.weight, self.bias = (tensor.detach().to(dtype) for tensor in model.parameters())

    def forward(self, images):
        return images.flatten(1) @ self.weight.T + self.bias


def in_training(model):
    norm = nn.BatchNorm2d(3, eps=2**-24)
    norm.running_var.fill_(1 - 2**-24)
    return nn.Sequential(norm, nn.Dropout(), model).train()


def made_in_inference_mode(*things):
    with torch.inference_mode():
        return tuple(thing.clone() if isinstance(thing, torch.Tensor) else copy.deepcopy(thing) for thing in things)


def compiled_in_place(model):
    model.compile(backend="eager")
    return model


DATA = {
    "uint8": lambda x, y: ((x * 255).round().byte(), y.byte()),
    "NumPy": lambda x, y: (x.double().numpy(), y.tolist()),
    "rounding noise": lambda x, y: (x - 1e-7 * (x == 0) + 1e-6 * (x == 1), y.float()[:, None]),
    "stored channels-last": lambda x, y: (x.contiguous(memory_format=torch.channels_last).requires_grad_(), y),
    "inference tensors": made_in_inference_mode,
}
MODELS = {
    "in training mode, with dropout": in_training,
    "half": lambda model: model.half(),
    "double": lambda model: model.double(),
    "without parameters": Fixed,
}
Outputs = collections.namedtuple("Outputs", "auxiliary logits")
FOREIGN_MODELS = {
    "casting to half": lambda model: Apply(model.half(), lambda net, x: net(x.half())),
    "casting to double": lambda model: Apply(model.double(), lambda net, x: net(x.to(torch.float64)).float()),
    "with plain double tensors": lambda model: Fixed(model, torch.float64),
    "tuple": lambda model: Apply(model, lambda net, x: (net(x), x.flatten(1), None)),
    "named tuple": lambda model: Apply(model, lambda net, x: Outputs(-net(x), net(x))),
    "object": lambda model: Apply(model, lambda net, x: types.SimpleNamespace(logits=net(x))),
    "dict": lambda model: Apply(model, lambda net, x: {"features": -net(x), "logits": net(x)}),
    "compiled": lambda model: torch.compile(model, backend="eager"),
}
MODES = {"no_grad": torch.no_grad, "inference_mode": torch.inference_mode}


def forms(foreign):
    """Each case has one unusual model, one unusual form of the data, and one mode."""
    models = MODELS | (FOREIGN_MODELS if foreign else {})
    data, modes = [*DATA.items()] * 3, [*MODES.items(), ("", contextlib.nullcontext)] * 5
    for position in range(max(len(models), len(DATA))):
        (name, change), (form, reform), (mode, context) = (
            [*models.items()][position % len(models)],
            data[position],
            modes[position],
        )
        model, *given = problem()
        yield f"{name}, {form}, {mode}", change(model), reform(*given), context


@every_attack
def test_every_attack_finds_the_same_examples(choice):
    model, *data = problem()
    expected = robcaps.attack(fit_for(choice, model), *data, choice, eps=budget(choice))
    for name, module, given, mode in forms(foreign="votes" not in needs(choice)):
        model, tensors = fit_for(choice, module), [item for item in given if isinstance(item, torch.Tensor)]
        with mode():
            before = snapshot(model, *tensors)
            found = robcaps.attack(model, *given, choice, eps=budget(choice))
            assert snapshot(model, *tensors) == before, name
        assert torch.equal(found.prediction, expected.prediction), name
        assert torch.allclose(found.distance, expected.distance, rtol=0.02), name


@pytest.mark.parametrize("way", [evaluate, transfer, export, train])
def test_every_function_gives_the_same_result(way, tmp_path):
    model, images, labels = problem()
    expected = way(model, (images, labels), "pgd", tmp_path, eps=2 / 255)
    assert way is not evaluate or 0 < expected.count(-1) < len(expected)
    for name, model, given, mode in forms(foreign=True):
        with mode():
            before = snapshot(model)
            if way is train and isinstance(model, Fixed):
                with pytest.raises(robcaps.RobcapsError, match="no trainable weights"):
                    train(model, given, "pgd", tmp_path)
            else:
                # Dropout and batch norm rightly change what is learnt.
                got = way(model, given, "pgd", tmp_path, eps=2 / 255)
                assert got == expected or (way is train and "dropout" in name), name
            assert snapshot(model) == before, name


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_convolutional_network_that_casts_its_input(dtype, precision):
    network, data = awkward_model(dtype), (torch.rand(12, 3, 8, 8), torch.arange(12) % 3)
    casting = Apply(network, lambda net, images: net(images.type(dtype)))
    expected, found = (robcaps.attack(net, *data, "pgd", eps=0.1, precision=precision) for net in (network, casting))
    assert torch.equal(found.prediction, expected.prediction)
    assert precision != "float32" or torch.allclose(found.adversarial, expected.adversarial)


@pytest.mark.parametrize("name", ["pgd", "deepfool"])
@pytest.mark.parametrize(
    "change",
    [
        compiled_in_place,
        lambda model: nn.Sequential(torch.compile(model, backend="eager")),
        lambda model: made_in_inference_mode(model)[0],
        torch.jit.script,
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_models_that_cannot_be_unwrapped(change, name):
    model, *data = problem()
    expected = robcaps.attack(model, *data, name, eps=0.05 if name == "deepfool" else 2 / 255)
    found = robcaps.attack(change(model), *data, name, eps=0.05 if name == "deepfool" else 2 / 255)
    assert torch.equal(found.prediction, expected.prediction)


def test_compiled_and_plain_weights_load_into_each_other(tmp_path):
    model, images, labels = problem()
    (tmp_path / "net.py").write_text(
        "import torch\nfrom torch import nn\n"
        "def plain(): return nn.Sequential(nn.Flatten(), nn.Linear(240, 3))\n"
        "def whole(): return torch.compile(plain(), backend='eager')\n"
        "def part(): return nn.Sequential(nn.Flatten(), torch.compile(nn.Linear(240, 3), backend='eager'))\n"
    )
    for factory, saved in (("whole", model), ("part", model), ("plain", torch.compile(model, backend="eager"))):
        torch.save(saved.state_dict(), tmp_path / "net.pt")
        loaded = robcaps.load_model(f"{tmp_path}/net.py:{factory}", (images, labels), weights=tmp_path / "net.pt")
        assert torch.equal(next(loaded.parameters()), model[1].weight)


class Merging(nn.Linear):
    """Folds an update into its weight on leaving training mode, and remembers that, as LoRA layers do."""

    merged = False

    def train(self, mode=True):
        if self.merged == mode:
            self.weight.data += -1 if mode else 1
            self.merged = not mode
        return super().train(mode)


def test_what_a_model_notes_about_its_borrowed_weights_is_undone():
    model, (_, *data) = nn.Sequential(nn.Flatten(), Merging(240, 3)), problem()
    expected = copy.deepcopy(model).eval()
    robcaps.evaluate(model, data)
    assert torch.equal(model.eval()[1].weight, expected[1].weight)
