"""Every registered model and routing rule, through the public contract checks, and what ours promise beyond them."""

import pytest
import torch

import robcaps
from robcaps.testing import contract_checks
from robcaps_core.plugins.registry import registry

MODELS = {plugin.name: plugin for plugin in registry().of_kind("model")}
MATRIX_RULES = {"yaocaps": "inverted-attention", "fmcaps": "fm"}
SMALLEST_SIDES = {"shallowcaps": 17, "lenet": 16, "small-cnn": 19, "yaocaps": 13, "efficient-capsnet": 11}


def checks(kind):
    return [check for plugin in registry().of_kind(kind) for check in contract_checks(kind, plugin.name)]


@pytest.mark.parametrize("check", checks("model"), ids=str)
def test_model_contract(check):
    assert check() is None


@pytest.mark.parametrize("check", checks("routing"), ids=str)
def test_routing_contract(check):
    name, refusal = check.subject.name, check()
    if check.case and check.case[0] in MATRIX_RULES:
        fits = name == MATRIX_RULES[check.case[0]]
    else:
        fits = name not in MATRIX_RULES.values() or check.case in ((), (6, 16, 3, 16))
    assert refusal is None if fits else "Drop the routing" in refusal or "another routing" in refusal


@pytest.mark.parametrize(("name", "side"), SMALLEST_SIDES.items())
def test_small_images_run_or_are_refused(name, side):
    model = robcaps.build_model(name, shape=(1, side, side), classes=2)
    assert model.eval()(torch.rand(1, 1, side, side)).shape == (1, 2)
    with pytest.raises(robcaps.RobcapsError, match=f"at least {side}×{side}"):
        robcaps.build_model(name, shape=(1, 32, side - 1), classes=2)


@pytest.mark.parametrize("name", MODELS)
def test_ours_have_three_recipes_and_votes_if_they_route(name):
    with torch.device("meta"):
        model = robcaps.build_model(name, shape=(1, 28, 28), classes=10)
    assert model.has_votes == (MODELS[name].routing is not None)
    for on_gpu in (False, True):
        task = robcaps.TrainingTask(60_000, (1, 28, 28), 10, mirrors=False, on_gpu=on_gpu)
        assert model.recipes(task).keys() == {"quick", "fast", "paper"}
