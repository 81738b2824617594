"""Prepared layers give the scores and gradients of the model itself, in float64."""

import copy
import platform

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import robcaps
from robcaps_core.evaluation.frozen_layers import FrozenLayers, Survey
from robcaps_core.evaluation.packed_convolution import PackedConvolution
from tests.toys import Apply

CPU = torch.device("cpu")


def norm(channels, **options):
    layer = nn.BatchNorm2d(channels, **options)
    for tensor in (*layer.parameters(), layer.running_mean, layer.running_var):
        tensor.data.uniform_(0.5, 2)
    return layer


class Tangle(nn.Module):
    """Two norms can be folded. The others follow a map that is used again, or a layer that is used twice."""

    def __init__(self):
        super().__init__()
        self.plain = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), norm(16), nn.ReLU(inplace=True))
        self.forked, self.after_fork = nn.Conv2d(16, 16, 3, padding=1, bias=False), norm(16)
        self.shared, self.first, self.second = nn.Conv2d(16, 16, 1), norm(16), norm(16)
        self.grouped = nn.Sequential(nn.Conv2d(16, 128, 3, 2, groups=4, bias=False), norm(128, affine=False))
        self.large, self.head = nn.Conv2d(128, 128, 3, 2), nn.Linear(128, 4)

    def forward(self, images):
        forked = self.forked(self.plain(images))
        features = torch.cat([self.after_fork(forked)[:, :8], forked[:, 8:]], 1).relu()
        features = self.second(self.shared(self.first(self.shared(features))))
        return self.head(self.large(self.grouped(features)).mean((2, 3)))


def scores_and_gradient(forward, images):
    images = images.clone().requires_grad_()
    scores = forward(images)
    return scores, torch.autograd.grad(scores.square().sum(), images)[0]


def error(found, expected):
    return float((found.detach() - expected.detach()).norm() / expected.detach().norm())


@pytest.mark.parametrize(("lowers", "tolerance"), [(False, 1e-4), (True, 0.1)])
@pytest.mark.parametrize("channels_last", [True, False])
def test_only_norms_that_alone_read_a_layer_are_folded(lowers, tolerance, channels_last):
    torch.manual_seed(0)
    model, images = Tangle().eval().requires_grad_(False), torch.rand(5, 3, 14, 13)
    with Survey() as survey:
        model(images[:2])
    assert survey.folds()[1] == {id(model.plain[1].running_mean), id(model.grouped[1].running_mean)}
    layers = FrozenLayers(CPU, survey.folds(), channels_last, lowers=lowers)

    def prepared(images):
        with layers.forward_pass():
            return model(images).float()

    expected = scores_and_gradient(copy.deepcopy(model).double(), images.double())
    assert max(map(error, scores_and_gradient(prepared, images), expected)) < tolerance


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="weights are packed only on x86")
@pytest.mark.parametrize("seed", range(12))
def test_a_packed_convolution_is_the_convolution(seed):
    torch.manual_seed(seed)
    kernel, stride, padding, dilation, sides = (
        tuple(torch.randint(*limits, (2,)).tolist()) for limits in ((1, 6), (1, 4), (0, 3), (1, 3), (9, 15))
    )
    layer = nn.Conv2d(5 + seed, 20 - seed, kernel, stride, padding, dilation, bias=seed % 2 == 0).requires_grad_(False)
    images = torch.randn(4, 5 + seed, *sides)
    packed = PackedConvolution(torch.float32, images.shape, layer.weight, layer.bias, stride, padding, dilation, 1)
    for batch in (images, images[:1]):
        expected = scores_and_gradient(copy.deepcopy(layer).double(), batch.double())
        assert max(map(error, scores_and_gradient(packed, batch), expected)) < 1e-5


class FlatGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, maps):
        return maps.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.view(-1).view_as(gradient)


def insisting(layers, images):
    maps = layers[:2](images)
    assert maps.is_contiguous()
    return layers[2:](maps)


def branching(layers, images):
    """The first two images, which are the ones surveyed, go through the first norm. Later ones do not."""
    maps, dark = layers[0](images), images[:, 0, 0, 0] < 0.1
    return layers[2:](torch.where(dark.view(-1, 1, 1, 1), -maps, layers[1](maps)) if dark.any() else layers[1](maps))


@pytest.mark.parametrize(
    "forward",
    [
        lambda layers, images: layers(images),
        lambda layers, images: layers(images).view(len(images), -1),
        lambda layers, images: layers[3:](checkpoint(layers[:3], images, use_reentrant=False)),
        lambda layers, images: layers[3:](FlatGradient.apply(layers[:3](images))),
        insisting,
        branching,
    ],
    ids=["plain", "view", "checkpoint", "view-in-backward", "assert", "branch"],
)
def test_an_attack_through_prepared_layers_ends_where_plain_autograd_does(forward):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(3, 16, 3), norm(16), nn.ReLU(), nn.Conv2d(16, 4, 3), norm(4)).eval()
    model = Apply(layers, lambda layers, images: forward(layers, images).flatten(1)[:, ::100])
    images = torch.rand(96, 3, 16, 16) / 2 + 0.25
    images[2::2, 0, 0, 0] = 0.05
    labels = model(images).argmax(1)
    found = robcaps.attack(model, images, labels, "fgsm", eps=0.1, norm="l2", early_stop=False)
    (gradient,) = torch.autograd.grad(nn.functional.cross_entropy(model(images.requires_grad_()), labels), images)
    expected = 0.1 * gradient / gradient.flatten(1).norm(dim=1).view(-1, 1, 1, 1)
    assert error(found.adversarial - images, expected) < 1e-3
    assert robcaps.evaluate(model, (images, labels), "pgd", eps=0.001).provenance["passes"]["gradient"] > 96


def test_a_light_model_gets_larger_batches_unless_a_size_was_given():
    model, data = nn.Sequential(nn.Flatten(), nn.Linear(784, 3)), (torch.rand(8, 1, 28, 28), torch.zeros(8).long())
    sizes = [
        robcaps.evaluate(model, data, attack, eps=attack and 0.1, batch_size=size, device="cpu").provenance[
            "batch_size"
        ]
        for attack, size in ((None, None), ("pgd", None), ("pgd", 5))
    ]
    assert sizes[0] < sizes[1]
    assert sizes[2] == 5
