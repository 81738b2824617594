"""What `for_search` returns must be the same function, and leave its model alone."""

import pytest
import torch

import robcaps
from robcaps import Choice
from tests.models.comparing import assert_same_with_gradients, unsettled

MODELS = {
    "yaocaps": ("yaocaps", {}),
    "yaocaps-3-passes": ("yaocaps", {"routing": Choice("inverted-attention", iterations=3)}),
    "yaocaps-4-passes": ("yaocaps", {"routing": Choice("inverted-attention", iterations=4)}),
    "yaocaps-cifar100": ("yaocaps", {"form": "cifar100"}),
    "fmcaps": ("fmcaps", {}),
    "efficient-capsnet": ("efficient-capsnet", {}),
}


def built(name, **options):
    return unsettled(robcaps.build_model(name, shape=(3, 13, 17), classes=3, **options)).requires_grad_(False)


def assert_twin_matches(model):
    images = torch.rand(2, 3, 13, 17, dtype=torch.float64, requires_grad=True)
    before, names, twin = model(images), list(model.state_dict()), model.for_search()
    assert_same_with_gradients(twin(images), before, [images])
    assert_same_with_gradients(twin.scores_and_votes(images)[1], model.scores_and_votes(images)[1], [images])
    assert torch.equal(model(images), before)
    assert list(model.state_dict()) == names
    return twin


@pytest.mark.parametrize("case", MODELS)
def test_values_and_gradients(case):
    name, options = MODELS[case]
    assert_twin_matches(built(name, **options))


def test_fmcaps_keeps_the_norms_that_cannot_be_folded():
    def norms(model):
        return sum(isinstance(layer, torch.nn.BatchNorm2d) for layer in model.modules())

    model = built("fmcaps")
    for block, scale in (
        (model.backbone.layer1[3], -1),
        (model.backbone.layer2[0], 0),
        (model.backbone.layer3[1], 1e-9),
    ):
        block.entry[0].weight[5] = scale
    assert norms(model) - norms(assert_twin_matches(model)) == 23 - 3


def test_only_a_twin_keeps_its_cast_weight():
    model = robcaps.build_model("efficient-capsnet", shape=(1, 11, 11), classes=3).eval().requires_grad_(False)
    children = robcaps.Capsules(torch.rand(1, 16, 8))
    with torch.autocast("cpu", torch.bfloat16):
        for rule, keeps in ((model.for_search().classifier, True), (model.classifier, False)):
            assert (rule.operands(children)[1] is rule.operands(children)[1]) == keeps
