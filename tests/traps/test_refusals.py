"""Bad images, labels, budgets and targets get an error that names the fix, from every attack and every function."""

import dataclasses

import numpy
import pytest
import torch

import robcaps
from tests.traps.ways_in import ATTACKING, ATTACKS, Voting, budget, every_attack, problem, train

BAD_DATA = {
    "0-255": (lambda x, y: (x * 255, y), "Divide them by 255"),
    "0-255 and dark": (lambda x, y: ((x * 12).round(), y), "Divide them by 255"),
    "0-255 in int64": (lambda x, y: ((x * 255).long(), y), "Divide them by 255"),
    "16-bit": (lambda x, y: ((x.numpy() * 65535).astype(numpy.uint16), y), "65535"),
    "divided twice": (lambda x, y: (x / 255, y), "255 twice"),
    "0-1 in uint8": (lambda x, y: (x.round().byte(), y), r"images\.float"),
    "normalised": (lambda x, y: ((x - 0.45) / 0.22, y), r"robcaps\.wrap"),
    "in [-1, 1]": (lambda x, y: (2 * x - 1, y), r"\(images \+ 1\) / 2"),
    "overshot": (lambda x, y: (1.06 * x - 0.03, y), "clamp"),
    "one NaN": (lambda x, y: (x.index_put(tuple(torch.tensor([5, 2, 1, 1])), torch.tensor(torch.nan)), y), "NaN"),
    "infinite": (lambda x, y: (1 / x, y), "infinite"),
    "channels last": (lambda x, y: (x.permute(0, 2, 3, 1), y), "channels last"),
    "channels last in NumPy": (lambda x, y: ((x * 255).byte().numpy().transpose(0, 2, 3, 1), y), "transpose"),
    "channels last at 4 pixels": (lambda x, y: (x[:, :, :4, :4].permute(0, 2, 3, 1), y), "channels last"),
    "channels last at 2×3 pixels": (lambda x, y: (x[:, :, :2, :3].permute(0, 2, 3, 1), y), "channels last"),
    "channels last with alpha": (lambda x, y: (torch.rand(6, 10, 8, 4), y), "channels last"),
    "no batch axis": (lambda x, y: (x[0], y), r"\(N, C, H, W\)"),
    "empty": (lambda x, y: (x[:0], y[:0]), "no images"),
    "an empty list": (lambda x, y: ([], []), "no images"),
    "ragged": (lambda x, y: ([x[0], x[1, :, :5]], y[:2]), "one tensor or array"),
    "complex": (lambda x, y: (x.cfloat(), y), "one tensor or array"),
    "of another size": (lambda x, y: (x[:, :1], y), "fails on float32 images of 1×10×8"),
    "too few labels": (lambda x, y: (x, y[1:]), "6 images and 5 labels"),
    "one-hot": (lambda x, y: (x, torch.eye(3)[y]), "one-hot.*argmax"),
    "out of range": (lambda x, y: (x, y + 3), "out of range|scores 3 classes"),
    "negative": (lambda x, y: (x, y - 3), "counted from 0"),
    "fractions": (lambda x, y: (x, y + 0.5), "whole"),
    "NaN labels": (lambda x, y: (x, y * torch.nan), "whole"),
    "text": (lambda x, y: (x, ["cat"] * 6), "array of numbers"),
}


@pytest.mark.parametrize(("change", "message"), BAD_DATA.values(), ids=BAD_DATA)
def test_bad_data(change, message, tmp_path):
    model, *data = problem()
    # Data is checked before any attack is built, so each function takes a share of the attacks.
    for way, choice in zip([*ATTACKING, train] * len(ATTACKS), ATTACKS, strict=False):
        with pytest.raises(robcaps.RobcapsError, match=message):
            way(Voting(model), change(*data), choice, tmp_path, eps=budget(choice))
    assert not list(tmp_path.iterdir())


def test_splits_are_checked_whoever_made_them():
    model, images, labels = problem()
    loaded = robcaps.load_dataset("mnist-5k")
    for data, message in (
        (robcaps.Split(images - 0.5, labels), "must lie in"),
        (dataclasses.replace(loaded, images=loaded.images.float()), "Divide them by 255"),
        (robcaps.Split(images, labels + 1, ("a", "b", "c")), "out of range"),
        (torch.utils.data.DataLoader([]), r"zip\(\*loader\)"),
    ):
        with pytest.raises(robcaps.RobcapsError, match=message):
            robcaps.evaluate(model, data)


def test_ids_for_labels_do_not_build_a_vast_model():
    with pytest.raises(robcaps.RobcapsError, match="at most 100,000 classes"):
        robcaps.train("lenet", (torch.rand(4, 1, 28, 28), [0, 1, 2, 20_240_131]))


@every_attack
def test_bad_budgets_and_targets(choice, tmp_path):
    model, images, labels = problem()
    one_is_its_label = torch.where(torch.arange(6) == 4, labels, (labels + 1) % 3)
    for keywords, message in (
        ({"eps": -0.1}, "negative"),
        ({"eps": float("nan")}, "finite"),
        ({"eps": float("inf")}, "finite"),
        ({"targets": one_is_its_label}, "sample 4 is its own label|rivals"),
        ({"targets": labels + 3}, "out of range|rivals"),
        ({"targets": torch.eye(3)[labels]}, "one-hot"),
    ):
        for way in ATTACKING:
            with pytest.raises(robcaps.RobcapsError, match=message):
                way(Voting(model), (images, labels), choice, tmp_path, **{"eps": budget(choice)} | keywords)
    assert not list(tmp_path.iterdir())


@every_attack
def test_a_budget_of_zero_gives_the_clean_accuracy(choice):
    module, images, predicted = problem()
    model, labels = Voting(module), torch.where(torch.arange(6) < 2, (predicted + 1) % 3, predicted)
    result = robcaps.evaluate(model, (images, labels), choice, eps=0)
    assert result.points[0].robust_accuracy == result.clean_accuracy == 4 / 6
    found = robcaps.attack(model, images, labels, choice, eps=0)
    assert torch.equal(found.adversarial, images)
    assert found.success.tolist() == [True] * 2 + [False] * 4
    matrix = robcaps.transfer({"one": model, "other": model}, (images, labels), choice, eps=0)
    assert (matrix.sources["one"].prediction == predicted.numpy()).all()
