"""What must hold whatever the weights and inputs."""

import pytest
import torch

from robcaps_capsules.squash import squash
from robcaps_routing_dynamic.dense import coupled_poses
from robcaps_routing_dynamic.grid import pooled_patches
from tests.routing.layers import SMALL, Dynamic, Self


def outputs_and_input_gradient(layer, inputs):
    inputs = [item.detach().requires_grad_() for item in inputs]
    outputs = layer(*inputs)
    return *outputs, torch.autograd.grad(outputs[0].sin().sum(), inputs[0])[0]


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("name", SMALL)
def test_a_sample_does_not_depend_on_its_batch(path, name):
    layer = SMALL[name]().to(path.device)
    inputs = [item.to(path.device) for item in layer.inputs(3)]
    # A NaN spreads to whatever reads it, however small its weight there.
    inputs[0][::2] = torch.nan
    together = outputs_and_input_gradient(layer, inputs)
    alone = outputs_and_input_gradient(layer, [item[1:2] for item in inputs])
    torch.testing.assert_close([item[1:2] for item in together], list(alone))


@pytest.mark.parametrize("name", SMALL)
def test_an_empty_batch(path, name):
    layer = SMALL[name]()
    shapes = [item.shape[1:] for item in layer.oracle(*layer.inputs(1))]
    inputs = [item.to(path.device) for item in layer.inputs(0)]
    *outputs, gradient = outputs_and_input_gradient(layer.to(path.device), inputs)
    assert [item.shape for item in outputs] == [(0, *shape) for shape in shapes]
    assert gradient.shape == inputs[0].shape


@pytest.mark.parametrize("name", SMALL)
def test_inputs_are_left_alone_and_a_second_run_is_identical(path, name):
    layer = SMALL[name]().to(path.device)
    inputs = [item.to(path.device) for item in layer.inputs(1)]
    before = [item.clone() for item in inputs]
    first, second = (outputs_and_input_gradient(layer, inputs) for _ in range(2))
    torch.testing.assert_close([*inputs, *second], [*before, *first], rtol=0, atol=0)


@pytest.mark.parametrize("parents", [2, 3, 43, 100])
def test_a_childs_couplings_sum_to_one(path, parents):
    expected, poses = torch.randn(parents, 2, 3, 5, device=path.device), torch.randn(2, 3, 5, device=path.device)
    torch.testing.assert_close(coupled_poses(expected, poses).sum(0), poses)


def test_a_childs_couplings_sum_to_one_over_parents_and_positions(path):
    children = 5
    expected = torch.randn(2, 3, 7, children, device=path.device)
    # With one feature for each child, the pooled patches are the couplings.
    patches = torch.eye(children, device=path.device).expand(2, 3, -1, -1)
    couplings = pooled_patches(expected, patches)
    torch.testing.assert_close(couplings.sum((1, 2)).cpu(), torch.ones(2, children))


@pytest.mark.parametrize("parents", [2, 3, 43, 100])
def test_self_routed_activations_sum_to_one(path, parents):
    layer = Self(37, 2, parents, 3).to(path.device)
    _, activations = layer(layer.inputs(2)[0].to(path.device))
    assert (activations > 0).all()
    torch.testing.assert_close(activations.sum(1).cpu(), torch.ones(2))


def test_squash_keeps_direction_and_order_and_stays_below_one(path):
    directions = torch.nn.functional.normalize(torch.randn(50, 5, device=path.device), dim=1)
    squashed = squash(directions * torch.logspace(-3, 2, 50, device=path.device)[:, None])
    lengths = squashed.norm(dim=1)
    torch.testing.assert_close(squashed / lengths[:, None], directions)
    assert (lengths.diff() > 0).all()
    assert lengths.max() < 1


def test_the_order_of_the_children_does_not_matter(path):
    layer = Dynamic(11, 3, 5, 4).to(path.device)
    poses, order = layer.inputs(2)[0].to(path.device), torch.randperm(11)
    with torch.no_grad():
        before = layer(poses)
        layer.rule.weight.copy_(layer.rule.weight.unflatten(2, (3, 11))[..., order].flatten(2))
        torch.testing.assert_close(layer(poses[:, order]), before)
