"""The forms that large layers take on a CPU, on layers small enough for the float64 textbook."""

import pytest
import torch

from robcaps_capsules import blocks, products, rescaling
from tests.routing.layers import Dynamic, Fm, Inverted, Self, SquashMap, Windowed, assert_matches_oracle

ROUTED = {
    "dynamic": lambda: Dynamic(17, 3, 7, 5),
    "self": lambda: Self(17, 3, 7, 5),
    "inverted": lambda: Inverted(17, 4, 7, iterations=3),
    "windowed": lambda: Windowed(2, 4, 7, (3, 3)),
}
LAYERS = ROUTED | {"squash": lambda: SquashMap(16, 3, (2, 1)), "fm": lambda: Fm(5, 4, 16)}


@pytest.fixture(params=["whole", "term-by-term", "onednn"])
def blocks_run(request, monkeypatch):
    """Lowers every threshold, and lists the calls that work in blocks. Of seven parents, the last block has one."""
    monkeypatch.setattr(blocks, "BLOCK", 300)
    if request.param != "whole":
        monkeypatch.setattr(products, "_SMALLEST_TERM", 1)
        monkeypatch.setattr(products, "_SMALLEST_16_BIT_TERM", 1)
        monkeypatch.setattr(rescaling, "_SMALLEST_COMPONENT", 1)
    if request.param == "onednn":
        monkeypatch.setattr(blocks, "_SMALLEST_ONEDNN_POSES", 1)
    calls, original = [], blocks._derivatives
    monkeypatch.setattr(blocks, "_derivatives", lambda *arguments: calls.append(1) or original(*arguments))
    return calls


@pytest.mark.parametrize(
    ("dtype", "tolerance", "order", "trains"),
    [
        (torch.float64, 1e-11, 1, True),
        (torch.float64, 1e-10, 2, True),
        (torch.float32, 2e-5, 1, True),
        (torch.float32, 2e-5, 1, False),
        (torch.bfloat16, 8e-2, 1, False),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients(blocks_run, name, dtype, tolerance, order, trains):
    layer = LAYERS[name]().requires_grad_(trains)
    assert_matches_oracle(layer, layer.inputs(2), "cpu", dtype, tolerance, order)
    assert bool(blocks_run) == (name in ROUTED)


@pytest.mark.parametrize("name", LAYERS)
def test_batched_gradients_and_inference_mode(blocks_run, name):
    layer = LAYERS[name]()
    inputs = [item.requires_grad_() for item in layer.inputs(2)]
    found, wanted = layer(*inputs)[0], layer.oracle(*inputs)[0]
    directions = torch.randn(3, *wanted.shape)
    ours, theirs = (torch.autograd.grad(item, inputs, directions, is_grads_batched=True) for item in (found, wanted))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    with torch.inference_mode():
        torch.testing.assert_close(layer(*inputs)[0], found)


def test_nothing_the_size_of_all_scaled_poses_is_kept(blocks_run):
    layer, kept = Dynamic(17, 8, 20, 2).requires_grad_(False), []
    poses = layer.inputs(3)[0].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda item: kept.append(item.numel()) or item, lambda item: item):
        layer(poses)
    assert 0 < max(kept) < 20 * poses.numel()
