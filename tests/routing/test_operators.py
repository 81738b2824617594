"""The custom operators, and the choice of path behind them."""

import pytest
import torch

from robcaps_core.precision import exact
from tests.routing.layers import SMALL, assert_matches_oracle

# Tensor shapes, then the other arguments.
CALLS = {
    "squash": ("squash", [(2, 3, 5)], [None]),
    "squash-residual": ("squash", [(2, 3, 5), (2, 3, 5)], []),
    "dynamic": ("dynamic_routing", [(2, 3, 5), (4, 6, 15), (4, 6)], [2]),
    "none": ("dynamic_routing", [(2, 3, 5), (4, 6, 15)], [None, 1]),
    "grid-joint": ("grid_routing", [(2, 3, 5, 9), (4, 6, 9), (4, 6)], [2, True]),
    "grid-per-position": ("grid_routing", [(2, 3, 5, 9), (4, 6, 9), (4, 6)], [2, False]),
    "self": ("self_routing", [(2, 3, 5), (2, 5), (4, 6, 15), (5, 4, 3), (5, 4)], []),
}


@pytest.mark.parametrize("name", CALLS)
def test_opcheck(path, name):
    operator, shapes, others = CALLS[name]
    tensors = [torch.rand(shape, device=path.device, requires_grad=True) for shape in shapes]
    # Tracing sees only the PyTorch formulas, so the slow traced check is not repeated for the kernels.
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    checks += [] if path.fuses and path.device == "cpu" else ["test_aot_dispatch_dynamic"]
    operator = getattr(torch.ops.robcaps, operator).default
    results = torch.library.opcheck(operator, (*tensors, *others), test_utils=checks)
    assert results == dict.fromkeys(checks, "SUCCESS")


@pytest.mark.parametrize("name", SMALL)
def test_a_verdict_launches_no_kernel_even_when_differentiated_later(path, name):
    layer = SMALL[name]().to(path.device)
    inputs = [item.to(path.device).requires_grad_() for item in layer.inputs(1)]
    with exact(torch.device(path.device)):
        outputs = layer(*inputs)
    outputs[0].sum().backward()
    assert inputs[0].grad.any()
    assert not path.launched


@pytest.mark.parametrize("name", SMALL)
def test_float64_launches_no_kernel(path, name):
    layer = SMALL[name]()
    assert_matches_oracle(layer, layer.inputs(1), path.device, torch.float64, tolerance=1e-11)
    assert not path.launched


@pytest.mark.parametrize("name", SMALL)
def test_inference_mode(path, name):
    layer = SMALL[name]()
    inputs = layer.inputs(1)
    wanted = layer.oracle(*inputs)
    layer.to(path.device)
    with torch.inference_mode():
        found = layer(*(item.to(path.device) for item in inputs))
    torch.testing.assert_close(found, wanted, check_device=False)


@pytest.mark.parametrize("name", SMALL)
def test_batched_gradients(path, name):
    layer = SMALL[name]()
    inputs = tuple(layer.inputs(1))
    wanted = torch.autograd.functional.jacobian(layer.oracle, inputs)
    moved = tuple(item.to(path.device) for item in inputs)
    found = torch.autograd.functional.jacobian(layer.to(path.device), moved, vectorize=True)
    torch.testing.assert_close(found, wanted, check_device=False)
