"""What `for_search` returns must be the same function, and leave its model alone."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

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


def test_a_twin_made_while_training_leaves_the_statistics_alone():
    model = built("fmcaps").train()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    model.for_search()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_only_a_twin_keeps_its_cast_weight():
    model = robcaps.build_model("efficient-capsnet", shape=(1, 11, 11), classes=3).eval().requires_grad_(False)
    children = robcaps.Capsules(torch.rand(1, 16, 8))
    with torch.autocast("cpu", torch.bfloat16):
        for rule, keeps in ((model.for_search().classifier, True), (model.classifier, False)):
            assert (rule.operands(children)[1] is rule.operands(children)[1]) == keeps


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        self.seen.add(operator)
        return operator(*arguments, **(keywords or {}))


@pytest.mark.parametrize(
    ("name", "routing"),
    [("deepcaps", "3d"), ("deepcaps", "dynamic"), ("shallowcaps", "self"), ("shallowcaps", "none")]
    + [(name, None) for name in ("yaocaps", "fmcaps", "efficient-capsnet")],
)
def test_a_pass_neither_reads_a_value_nor_makes_a_tensor_from_one(name, routing):
    """On a GPU the one waits for the device and the other copies from the host. A CUDA graph allows neither."""
    model = robcaps.build_model(name, shape=(3, 17, 17), classes=3, routing=routing).eval().requires_grad_(False)
    twin, images = model.for_search(), torch.rand(1, 3, 17, 17, requires_grad=True)
    with Operators() as operators:
        (twin(images) + twin.scores_and_votes(images)[1]).sum().backward()
    assert torch.ops.aten.convolution_backward.default in operators.seen
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert [operator for operator in operators.seen if waiting & set(operator.tags)] == []
    assert torch.ops.aten.lift_fresh.default not in operators.seen
