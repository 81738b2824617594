import pytest
import torch
from torch import nn

from robcaps_core.image_convolution import float32_convolution, image_convolution, split_convolution
from robcaps_core.precision import MixedPrecision


@pytest.mark.parametrize(("stride", "padding", "dilation"), [(1, 0, 1), (2, 1, 1), ((2, 3), (0, 2), (2, 1))])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_folded_gradient_is_the_convolutions(channels, stride, padding, dilation):
    images = torch.rand(11, channels, 14, 17, dtype=torch.float64, requires_grad=True)
    arguments = (
        images,
        torch.randn(64, channels, 5, 3).double(),
        torch.randn(64).double(),
        stride,
        padding,
        dilation,
        1,
    )
    ours, theirs = image_convolution(*arguments), torch.conv2d(*arguments)
    torch.testing.assert_close(ours, theirs.bfloat16())
    upstream = torch.randn_like(ours)
    torch.testing.assert_close(
        torch.autograd.grad(ours, images, upstream), torch.autograd.grad(theirs, images, upstream.double())
    )


def test_the_first_and_the_light_layers_stay_in_float32():
    model = nn.Sequential(nn.Conv2d(3, 128, 3), nn.Conv2d(128, 16, 3), nn.Flatten(), nn.Linear(256, 3))
    dtypes = []
    for layer in model:
        layer.register_forward_hook(lambda layer, inputs, output: dtypes.append(output.dtype))
    mixed = MixedPrecision(torch.device("cpu"))
    for _ in range(2):
        with mixed.forward_pass():
            model(torch.rand(2, 3, 8, 8))
    assert dtypes == [torch.float32, torch.bfloat16, torch.bfloat16, torch.float32] * 2


@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "padding"), [(1, 3, 1, 1), (3, 7, 2, 3), (4, 5, 1, 0), (3, 3, 2, (1, 0))]
)
def test_a_split_first_layer_sees_changes_that_bfloat16_would_round_away(channels, kernel, stride, padding):
    layer = nn.Conv2d(channels, 16, kernel, stride, padding).requires_grad_(False)
    layer.weight.copy_(layer.weight.bfloat16())
    images = (0.75 + torch.rand(3, channels, 12, 11) / 512).requires_grad_()
    # The kernel sums to zero, so that only the faint changes are left in the middle of the map.
    layer.weight -= layer.weight.flip(2, 3)
    layer.weight.copy_(layer.weight.bfloat16())
    layer.bias /= 1000
    found, expected = split_convolution(images, layer.weight, layer.bias, stride, padding), layer(images)
    middle = (..., slice(2, 4), slice(2, 4))
    assert (found - expected)[middle].norm() < 0.02 * expected[middle].norm()
    assert (found - expected).norm() < 0.01 * expected.norm()
    upstream = torch.randn_like(expected)
    gradient, truth = (torch.autograd.grad((item * upstream).sum(), images)[0] for item in (found, expected))
    assert (gradient - truth).norm() < 0.01 * truth.norm()


@pytest.mark.parametrize("seed", range(12))
def test_a_gradient_by_blocks_is_the_gradient(seed):
    torch.manual_seed(seed)
    kernel = torch.randint(1, 8, (2,)).tolist()
    padding = [int(torch.randint((side + 1) // 2, ())) for side in kernel]
    layer = nn.Conv2d(1 + seed % 4, 3 + seed, kernel, padding=padding).double().requires_grad_(False)
    images = torch.rand(2, 1 + seed % 4, 12, 8, dtype=torch.float64, requires_grad=True)
    found, expected = float32_convolution(images, layer.weight, layer.bias, 1, layer.padding, 1, 1), layer(images)
    assert "Block" in found.grad_fn.name()
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(item, images, upstream) for item in (found, expected)))


@pytest.mark.parametrize("side", [30, 31])
@pytest.mark.parametrize(
    "pool",
    [
        nn.MaxPool2d(2),
        nn.MaxPool2d(2, 1),
        nn.MaxPool2d(2, padding=1),
        nn.MaxPool2d(2, ceil_mode=True),
        lambda x: nn.functional.max_pool2d(x, 2),
        lambda x: nn.functional.max_pool2d(x, 2, 2, 0, 1, True),
        lambda x: nn.functional.max_pool2d(input=x, kernel_size=2),
    ],
)
def test_pooling_without_a_gradient_gives_the_same_map(pool, side):
    features = torch.randn(4, 6, side, 28)
    with MixedPrecision(torch.device("cpu"), lowers=False).forward_pass():
        found = pool(features)
    assert torch.equal(found, pool(features))
