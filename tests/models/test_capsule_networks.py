"""ShallowCaps and DeepCaps against their float64 textbook forms."""

import copy

import pytest
import torch
from torch.nn import functional

import robcaps
from robcaps_capsules.losses import margin_loss
from tests.textbook.models import textbook_twin
from tests.toys import digits, registered

CASES = [
    ("shallowcaps", (1, 28, 28), 10),
    ("shallowcaps", (3, 19, 24), 3),
    ("deepcaps", (1, 28, 28), 10),
    ("deepcaps", (3, 21, 36), 2),
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def lively(name, shape, classes):
    """Weights large enough that routing moves the couplings far from uniform."""
    model = robcaps.build_model(name, shape=shape, classes=classes).eval()
    model.classifier.weight.data *= 60
    return model


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "shape", "classes"), CASES)
def test_scores_votes_and_input_gradients(name, shape, classes, device, set_fp32_precision):
    set_fp32_precision(torch.backends.cudnn.conv, "ieee")
    ours = lively(name, shape, classes)
    oracle = textbook_twin(ours).double()
    # Large, since an untrained DeepCaps' vote gradient is near 1e-39, which a GPU flushes to zero.
    images, upstream = torch.rand(2, *shape), torch.randn(2, classes) * 1e10
    ours.to(device)
    for ours_of, oracle_of in ((ours, oracle), (lambda x: ours.scores_and_votes(x)[1], oracle.vote_scores)):
        inputs, precise = images.clone().to(device).requires_grad_(), images.double().requires_grad_()
        got, expected = ours_of(inputs), oracle_of(precise)
        torch.testing.assert_close(got.cpu().double(), expected, rtol=1e-3, atol=1e-6)
        (gradient,), (truth,) = (
            torch.autograd.grad(got, inputs, upstream.to(device)),
            torch.autograd.grad(expected, precise, upstream),
        )
        assert (gradient.cpu() - truth).norm() < 2e-3 * truth.norm()


@pytest.mark.parametrize(("name", "shape", "classes"), CASES[1::2])
def test_the_training_loss_and_its_weight_gradients(name, shape, classes):
    ours = lively(name, shape, classes).double().train()
    oracle = textbook_twin(ours)
    images, labels = torch.rand(3, *shape).double(), torch.tensor([0, 1, 1])
    loss, expected = ours.loss(images, labels)[0], oracle.loss(images, labels)
    torch.testing.assert_close(loss, expected)
    loss.backward()
    expected.backward()
    torch.testing.assert_close(ours.stem.weight.grad, oracle.stem.weight.grad)
    assert all(weight.grad.any() for weight in ours.parameters())


@pytest.mark.parametrize("side", [8, 7])
def test_deepcaps_pads_as_the_reference_does(side):
    """TensorFlow's `same` pads an even side at its end only. We turn the image half a circle instead."""
    features, kernel = torch.rand(1, 2, side, side), torch.rand(3, 2, 3, 3)
    reference = functional.conv2d(functional.pad(features, (side % 2, 1, side % 2, 1)), kernel, stride=2)
    turned = functional.conv2d(features.flip(2, 3), kernel.flip(2, 3), stride=2, padding=1)
    torch.testing.assert_close(turned.flip(2, 3), reference)
    model, images, seen = robcaps.build_model("deepcaps", shape=(1, side, side), classes=2), features[:, :1], []
    model.stem.register_forward_pre_hook(lambda layer, inputs: seen.extend(inputs))
    model.eval()(images)
    assert torch.equal(seen[0], images.flip(2, 3))


def test_deepcaps_searches_with_the_same_function():
    model = lively("deepcaps", (3, 14, 17), 3).double()
    for tensor in (model.stem_norm.weight, model.stem_norm.bias, model.stem_norm.running_mean):
        tensor.data.normal_()
    model.stem_norm.running_var.uniform_(0.01, 1)
    images = torch.rand(2, 3, 14, 17).double()
    before = model(images)
    torch.testing.assert_close(model.for_search()(images), before)
    assert torch.equal(model(images), before)


def test_margin_loss_by_hand():
    lengths, labels = torch.tensor([[0.5, 0.3, 0.05], [0.1, 0.1, 0.92]]), torch.tensor([0, 2])
    assert margin_loss(lengths, labels) == pytest.approx((0.4**2 + 0.5 * 0.2**2) / 2)
    assert margin_loss(lengths, labels, hard=True) == pytest.approx(
        (0.45**2 + 0.8 * (0.25**2 + 2 * 0.05**2) + 0.03**2) / 2
    )


@pytest.mark.parametrize("routing", ["dynamic", "3d", "self", "none"])
@pytest.mark.parametrize("name", ["shallowcaps", "deepcaps"])
def test_each_model_learns_with_each_routing(name, routing):
    images, labels = digits("train")
    two_digits = labels < 2
    side = 18 if name == "shallowcaps" else 12
    images, labels = functional.interpolate(images[two_digits], side, mode="area"), labels[two_digits]
    fresh = robcaps.build_model(name, shape=(1, side, side), classes=2, routing=routing, seed=0)
    trained = robcaps.train(fresh, (images[:256], labels[:256]), epochs=1, batch_size=8, validation=0, optimiser="adam")
    assert robcaps.evaluate(trained, (images[256:356], labels[256:356])).clean_accuracy > 0.9
    assert trained.reconstruct(images[:2]).shape == (2, 1, side, side)


@pytest.mark.parametrize(
    ("routing", "iterations", "joint"), [("3d", 3, True), ("dynamic", 3, False), ("none", 1, True), ("self", 3, True)]
)
def test_what_each_routing_means_for_deepcaps_inner_layer(routing, iterations, joint):
    layer = robcaps.build_model("deepcaps", shape=(1, 8, 8), classes=2, routing=routing).routed_cell.skip
    assert (layer.iterations, layer.joint) == (iterations, joint)


@pytest.mark.parametrize("name", ["shallowcaps", "deepcaps"])
def test_a_plain_forward_is_all_that_another_routing_needs(name):
    class Mean(robcaps.Routing):
        def __init__(self, layer, options):
            super().__init__(layer, options)
            self.linear = torch.nn.Linear(layer.child_size, layer.parents * layer.parent_size)

        def forward(self, children):
            return robcaps.Capsules(self.linear(children.poses.mean(1)).unflatten(1, (self.layer.parents, -1)).tanh())

    with registered("routing", "mean", "", Mean):
        model = robcaps.build_model(name, shape=(1, 18, 18), classes=3, routing="mean")
    data = torch.rand(2, 1, 18, 18), torch.tensor([0, 1])
    assert robcaps.evaluate(copy.deepcopy(model), data, "fgsm", eps=0.1).model["routing"]["name"] == "mean"
    with pytest.raises(robcaps.RobcapsError, match="has no votes"):
        robcaps.evaluate(model, data, "vote-fgsm", eps=0.1)


def test_shapes_out_of_reach_are_refused():
    with pytest.raises(robcaps.RobcapsError, match="at least 17×17"):
        robcaps.build_model("shallowcaps", shape=(1, 16, 40), classes=10)
    with pytest.raises(robcaps.RobcapsError, match="Use smaller images"):
        robcaps.build_model("shallowcaps", shape=(3, 512, 512), classes=100)
