"""Whole models against their float64 oracles, in value and gradient."""

import functools

import pytest
import torch

import robcaps
from robcaps import Choice
from tests.models.comparing import assert_same_with_gradients, unsettled
from tests.textbook import baselines
from tests.textbook.efficient_capsnet import efficient_capsnet
from tests.textbook.fmcaps import fmcaps
from tests.textbook.resnet_caps import resnet_caps
from tests.textbook.yaocaps import yaocaps

MEAN, STD = 0.25, 0.5


def built(name, sides, **options):
    model = unsettled(robcaps.build_model(name, shape=(3, *sides), classes=3, mean=MEAN, std=STD, **options))
    images = torch.rand(2, 3, *sides, dtype=torch.float64, requires_grad=True)
    return model, images, [images, *model.parameters()]


def assert_capsule_model_matches(oracle, model, images, sources):
    scores, vote_scores = oracle(model, (images - MEAN) / STD)
    routed, votes = model.scores_and_votes(images)
    assert_same_with_gradients(model(images), scores, sources)
    assert_same_with_gradients(votes, vote_scores, sources)
    torch.testing.assert_close(routed, scores)


@pytest.mark.parametrize(
    ("name", "oracle", "sides"),
    [
        ("fmcaps", fmcaps, (12, 17)),
        ("efficient-capsnet", efficient_capsnet, (14, 17)),
        ("shallowcaps-resnet18", resnet_caps, (8, 11)),
    ],
)
def test_capsule_models(name, oracle, sides):
    assert_capsule_model_matches(oracle, *built(name, sides))


@pytest.mark.parametrize(("form", "iterations"), [("cifar10", 1), ("cifar10", 2), ("cifar10", 5), ("cifar100", 4)])
def test_yaocaps_skips_only_updates_that_cannot_reach_the_logits(form, iterations):
    parts = built("yaocaps", (13, 17), form=form, routing=Choice("inverted-attention", iterations=iterations))
    assert_capsule_model_matches(functools.partial(yaocaps, iterations=iterations), *parts)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [("lenet", baselines.lenet), ("resnet32", baselines.resnet32), ("deepcaps-cnn", baselines.deepcaps_cnn)],
)
def test_baselines(name, oracle):
    model, images, sources = built(name, (16, 21))
    assert_same_with_gradients(model(images), oracle(model, (images - MEAN) / STD), sources)


@pytest.mark.parametrize("routing", ["dynamic", "self"])
def test_the_vote_attacks_model_trains_on_shares_of_length(routing):
    model = robcaps.build_model("shallowcaps-resnet18", shape=(1, 8, 8), classes=3, routing=routing).eval()
    images, labels = torch.rand(2, 1, 8, 8), torch.tensor([2, 0])
    loss, scores = model.loss(images, labels)
    on_scores = -(scores[[0, 1], labels] / scores.sum(1)).log().mean()
    if routing == "dynamic":
        torch.testing.assert_close(loss, on_scores)
    else:
        loss.backward()
        assert loss > on_scores
        assert model.classifier.weight.grad.any()


def test_fmcaps_has_finite_gradients_on_a_flat_image():
    images = torch.full((1, 1, 16, 16), 0.5, requires_grad=True)
    robcaps.build_model("fmcaps", shape=(1, 16, 16), classes=3).eval()(images).sum().backward()
    assert images.grad.isfinite().all()
