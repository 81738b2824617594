import dataclasses

import numpy
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import robcaps
from robcaps_core.storage import cache_dir
from robcaps_core.training import loop
from robcaps_core.training.augment import augment
from robcaps_core.training.holdout import hold_out
from robcaps_core.training.optimisers import Optimisers, rate_factor
from tests.toys import digits, registered, small_cnn

TINY = robcaps.Choice("shallowcaps", filters=4)


def few():
    return tuple(tensor[:120, ..., 4:-4, 4:-4] if tensor.dim() > 1 else tensor[:120] for tensor in digits("train"))


def same_weights(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.state_dict().values(), other.state_dict().values(), strict=True))


@pytest.fixture
def steps(monkeypatch):
    """Counts training steps, and interrupts at the one named by `stop_at`."""
    real, seen = loop.Trainer._train_step, {"count": 0, "stop_at": None}

    def counted(self):
        if seen["count"] == seen["stop_at"]:
            raise KeyboardInterrupt
        seen["count"] += 1
        real(self)

    monkeypatch.setattr(loop.Trainer, "_train_step", counted)
    return seen


@pytest.mark.parametrize("changes", [{}, {"optimiser": "muon"}, {"optimiser": "sgd", "learning_rate": 0.1}])
def test_any_module_learns(changes):
    trained = robcaps.train(small_cnn(), "mnist-5k", epochs=3, **changes)
    assert robcaps.evaluate(trained, "mnist-5k", samples="all").clean_accuracy > 0.9


def test_a_model_is_trained_once_for_all_that_determines_it(steps):
    first = robcaps.train(TINY, few(), epochs=1)
    once = steps["count"]
    again = robcaps.train(TINY, few(), epochs=1)
    assert steps["count"] == once
    assert torch.equal(again(few()[0]), first(few()[0]))
    images, labels = few()
    changed = [
        ({"seed": 1}, few()),
        ({"routing": "none"}, few()),
        ({"shift": 0.1}, few()),
        ({}, (images, labels.roll(1))),
    ]
    for number, (changes, data) in enumerate([*changed, ({"retrain": True}, few())], start=2):
        robcaps.train(TINY, data, epochs=1, **changes)
        assert steps["count"] == number * once


def test_editing_a_models_source_retrains_it(tmp_path, steps):
    source = """
from torch import nn
class Net(nn.Linear):
    def forward(self, images):
        return super().forward(images.flatten(1)) * {}
"""
    counts = []
    for scale in (1, 1, 2):
        (tmp_path / "net.py").write_text(source.format(scale) + "def make(classes): return Net(400, classes)\n")
        robcaps.train(f"{tmp_path}/net.py:make", few(), epochs=1)
        counts.append(steps["count"])
    assert counts[0] == counts[1] < counts[2]


def test_a_damaged_cache_entry_is_made_again():
    first = robcaps.train(TINY, few(), epochs=1)
    (entry,) = cache_dir().glob("models/*.safetensors")
    entry.write_bytes(entry.read_bytes()[:1000])
    assert same_weights(robcaps.train(TINY, few(), epochs=1), first)


@pytest.mark.parametrize("stop_at", [4, 6, 8])
@pytest.mark.parametrize("optimiser", ["adam", "muon", "sgd"])
def test_an_interrupted_run_resumes_to_the_same_weights(optimiser, stop_at, steps, monkeypatch):
    settings = {"epochs": 2, "hard_phase": 0.5, "keep": "best", "batch_size": 32, "shift": 0.1, "optimiser": optimiser}
    whole = robcaps.train(TINY, few(), **settings, device="cpu")
    total = steps["count"]
    next(cache_dir().glob("models/*.safetensors")).unlink()
    steps.update(count=0, stop_at=stop_at)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(loop, "WORK_PER_SAVE", 0)
    with pytest.raises(KeyboardInterrupt):
        robcaps.train(TINY, few(), **settings, device="cpu")
    steps["stop_at"] = None
    resumed = robcaps.train(TINY, few(), **settings, device="cpu")
    assert steps["count"] == total
    assert same_weights(resumed, whole)
    assert resumed.card.training["history"] == whole.card.training["history"]
    assert not list(cache_dir().glob("models/*.unfinished"))


def test_the_best_weights_are_chosen_on_validation_images():
    images, labels = digits("train")
    trained = robcaps.train(
        small_cnn(),
        (images[:600], labels[:600]),
        epochs=6,
        keep="best",
        validation=0.3,
        schedule="steps",
        learning_rate=0.05,
        mixed_precision=False,
    )
    _, held = hold_out(robcaps.Split(images[:600], labels[:600]), 0.3)
    scores = [
        entry["validation_accuracy"] for entry in trained.card.training["history"] if "validation_accuracy" in entry
    ]
    assert robcaps.evaluate(trained, (images[held], labels[held])).clean_accuracy == pytest.approx(max(scores))


def test_a_module_that_flattens_with_view_and_has_weights_of_five_axes_trains():
    class Ported(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.trunk, self.weight = small_cnn()[:4], torch.nn.Parameter(torch.randn(1, 64, 10, 4, 8) / 20)

        def forward(self, images):
            poses = self.trunk(images).view(len(images), 64, 1, 8, 1)
            return (self.weight @ poses).sum((1, 3, 4))

    assert robcaps.evaluate(robcaps.train(Ported(), "mnist-5k", epochs=1), "mnist-5k").clean_accuracy > 0.7


def test_a_short_run_ends_with_the_datas_batch_statistics():
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(1), small_cnn())
    images, labels = digits("train")
    norm = robcaps.train(model, (images[:256] / 10, labels[:256]), epochs=1).module[0]
    assert float(norm.running_var) == pytest.approx(float((images[:256] / 10).var()), rel=0.1)
    assert norm.momentum == 0.1


def test_divergence_is_an_error():
    with pytest.raises(robcaps.RobcapsError, match="diverged"):
        robcaps.train(small_cnn(), "mnist-5k", optimiser="sgd", learning_rate=1e12)


def test_validation_is_stratified_and_divides_no_group():
    groups = torch.arange(600) // 5
    training, held = hold_out(robcaps.Split(torch.zeros(600, 1, 1, 1), groups % 3, groups=groups), 0.1)
    assert sorted(torch.cat([training, held]).tolist()) == list(range(600))
    assert not set(groups[training].tolist()) & set(groups[held].tolist())
    assert (groups[held] % 3).bincount().tolist() == [20, 20, 20]


def test_shifts_move_whole_pixels_and_flips_mirror():
    images = torch.zeros(200, 1, 20, 30)
    images[:, 0, 8, 10] = 1
    shifted = augment(images, robcaps.Recipe(shift=0.1))
    assert shifted.amax((1, 2, 3)).min() > 0.999
    spots = shifted.flatten(1).argmax(1)
    assert (set((spots // 30).tolist()), set((spots % 30).tolist())) == (set(range(6, 11)), set(range(7, 14)))
    assert set(augment(images, robcaps.Recipe(flip=True)).flatten(1).argmax(1).tolist()) == {8 * 30 + 10, 8 * 30 + 19}


def test_the_step_schedule_is_torchs():
    optimiser = torch.optim.SGD([torch.zeros(1)], 1.0)
    schedule = torch.optim.lr_scheduler.StepLR(optimiser, 10, 0.5)
    recipe = robcaps.Recipe(schedule="steps", decay=0.5, decay_every=10)
    for epoch in range(35):
        assert rate_factor(recipe, (epoch + 0.5) / 35, 35) == schedule.get_last_lr()[0]
        optimiser.step()
        schedule.step()


def test_defences_stack_in_training_wrap_the_model_and_are_stored(tmp_path):
    calls = []

    class Inverting(robcaps.Defence):
        def loss(self, step, inner):
            calls.append("outer")
            return inner(dataclasses.replace(step, images=1 - step.images))

    class Checking(robcaps.Defence):
        def loss(self, step, inner):
            calls.append("inverted" if step.images.mean() > 0.5 else "plain")
            return inner(step)

        def wrap(self, model):
            return robcaps.wrap(model, mean=1.0, scores="lengths")

    with registered("defence", "invert", "", Inverting), registered("defence", "check", "", Checking):
        trained = robcaps.train(TINY, few(), defence=["invert", "check"], epochs=0.1)
        robcaps.save_model(trained, tmp_path / "defended.safetensors")
        loaded = robcaps.load_model(weights=tmp_path / "defended.safetensors")
        robcaps.save_model(robcaps.train(TINY, few(), epochs=0.1), tmp_path / "plain.safetensors")
        with pytest.raises(robcaps.RobcapsError, match="not trained with invert"):
            robcaps.load_model(weights=tmp_path / "plain.safetensors", defence="invert")
    assert calls == ["outer", "inverted"]
    assert torch.equal(loaded(few()[0]), trained.module(few()[0] - 1))
    assert [defence["name"] for defence in robcaps.evaluate(loaded, few()).defence] == ["invert", "check"]


def test_editing_what_a_factory_imports_retrains_it(tmp_path, steps):
    (tmp_path / "parts").mkdir()
    (tmp_path / "net.py").write_text(
        "from torch import nn\nimport parts.settings\n"
        "def make(): return nn.Sequential(nn.Flatten(), nn.Linear(400, 10))"
    )
    counts = []
    for content in ("", "", "EDITED = True"):
        (tmp_path / "parts/settings.py").write_text(content)
        robcaps.train(f"{tmp_path}/net.py:make", few(), epochs=1)
        counts.append(steps["count"])
    assert counts[0] == counts[1] < counts[2]


def test_a_test_split_is_never_trained_on():
    with pytest.raises(robcaps.RobcapsError, match="never trained on"):
        robcaps.train("lenet", robcaps.load_dataset("mnist-5k"))


def test_test_images_that_reached_training_by_any_route_are_noticed():
    images, labels = (torch.cat([test[:500], train]) for test, train in zip(digits(), digits("train"), strict=True))
    leaked = robcaps.train(small_cnn(), (images, labels), epochs=0.1)
    for model in (leaked, robcaps.train(leaked, "mnist-5k", epochs=0.1)):
        with pytest.raises(robcaps.RobcapsError, match=r"about (4[5-9]|5[0-5])% of the test images"):
            robcaps.evaluate(model, "mnist-5k")
    assert any(flag.startswith("seen-in-training") for flag in robcaps.evaluate(leaked, digits("train")).flags)
    unseen = tuple(tensor[500:] for tensor in digits())
    assert not any(flag.startswith("seen") for flag in robcaps.evaluate(leaked, unseen).flags)


def test_a_data_sets_own_duplicates_are_flagged_and_another_split_of_it_is_refused(tmp_path):
    images, labels = (tensor[:200].numpy() for tensor in digits())
    numpy.savez(tmp_path / "twice.npz", x_train=images, y_train=labels, x_test=images[:100], y_test=labels[:100])
    flags = robcaps.evaluate(robcaps.train("lenet", tmp_path / "twice.npz", epochs=1), tmp_path / "twice.npz").flags
    assert any(flag.startswith("seen-in-training") for flag in flags)

    numpy.savez(tmp_path / "once.npz", x=images, y=labels)
    model = robcaps.train("lenet", robcaps.Choice(str(tmp_path / "once.npz"), test_share=0.05), epochs=1)
    with pytest.raises(robcaps.RobcapsError, match="of the test images"):
        robcaps.evaluate(model, tmp_path / "once.npz")


def test_muon_multiplies_in_float32_where_bfloat16_would_be_emulated(monkeypatch):
    def update(has_bfloat16):
        monkeypatch.setattr("robcaps_core.training.optimisers.bfloat16_is_faster", lambda device: has_bfloat16)
        torch.manual_seed(0)
        model, types = small_cnn().to(memory_format=torch.channels_last), set()
        before, optimisers = model[2].weight.detach().clone(), Optimisers(model, robcaps.Recipe(optimiser="muon"))
        model(torch.rand(8, 1, 28, 28)).square().sum().backward()

        class Watch(TorchDispatchMode):
            def __torch_dispatch__(self, func, kinds, args=(), kwargs=None):
                types.update([args[-1].dtype] if "mm" in str(func) else [])
                return func(*args, **(kwargs or {}))

        with Watch():
            optimisers.step(1.0)
        return model[2].weight.detach() - before, types

    (plain, plain_types), (rounded, rounded_types) = update(False), update(True)
    assert (plain_types, rounded_types) == ({torch.float32}, {torch.bfloat16})
    assert (plain - rounded).norm() < 0.1 * rounded.norm()
