"""Gradients of gradients, which a gradient penalty needs."""

import pytest
import torch

from tests.routing.layers import SMALL, assert_matches_oracle


@pytest.mark.parametrize("name", SMALL)
def test_against_finite_differences(name):
    layer = SMALL[name]().double()
    inputs, weights = [item.double().requires_grad_() for item in layer.inputs(2)], dict(layer.named_parameters())

    def run(*tensors):
        given = dict(zip(weights, tensors[len(inputs) :], strict=True))
        return torch.func.functional_call(layer, given, tensors[: len(inputs)])

    assert torch.autograd.gradcheck(run, [*inputs, *weights.values()], fast_mode=True)
    assert torch.autograd.gradgradcheck(run, [*inputs, *weights.values()], fast_mode=True)


@pytest.mark.parametrize("name", SMALL)
def test_against_the_oracle(path, name):
    layer = SMALL[name]()
    assert_matches_oracle(layer, layer.inputs(2), path.device, order=2, tolerance=1e-4)
