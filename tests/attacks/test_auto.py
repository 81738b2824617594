"""`auto` on models that hide their gradients, and the flags that say so."""

import functools

import pytest
import torch

import robcaps
from robcaps_core.plugins.registry import registry
from tests.toys import Apply, boundary_distance, digits, linear_problem, trained_cnn

EPS = 24 / 255


def data():
    return tuple(tensor[::10] for tensor in digits())


@functools.cache
def bare():
    return robcaps.evaluate(trained_cnn(), data(), "auto", eps=EPS)


def flag_names(result):
    return {flag.split(":")[0] for flag in result.flags}


def through_numpy(model, images):
    return model(torch.from_numpy((images.detach().numpy() * 255).round().astype("float32")) / 255)


def rounded_without_gradients(model, images):
    with torch.no_grad():
        images = (images * 255).round_() / 255
    return model(images)


def bytes_then_moved(model, images):
    return model(1 - ((images * 255 + 0.5).byte().float() / 255).flip(3))


class Flat(torch.autograd.Function):
    forward = staticmethod(lambda context, images: images.clone())
    backward = staticmethod(lambda context, gradient: torch.zeros_like(gradient))


MASKS = {
    "rounding": (lambda model, images: model(torch.round(images * 255) / 255), "masked-gradients"),
    "bytes": (lambda model, images: model((images * 255 + 0.5).to(torch.uint8) / 255), "masked-gradients"),
    "numpy": (through_numpy, "masked-gradients"),
    "no_grad": (rounded_without_gradients, "masked-gradients"),
    "zero-backward": (lambda model, images: model(Flat.apply(images)), "masked-gradients"),
    "detached-features": (lambda model, images: model[2:](model[:2](images).detach()), "masked-gradients"),
    "times-1000": (lambda model, images: 1000 * model(images), "saturated-scores"),
    "softmax": (lambda model, images: model(images).softmax(1), "saturated-scores"),
    "all-three": (
        lambda model, images: (1000 * model((images * 255).round() / 255)).softmax(1),
        "masked-gradients",
    ),
}


def test_an_honest_model_raises_no_flag_and_falls_to_auto_at_least_as_to_apgd():
    apgd = robcaps.evaluate(trained_cnn(), data(), "apgd-t", eps=EPS)
    assert bare().flags == []
    assert 0.2 < bare().points[0].robust_accuracy <= apgd.points[0].robust_accuracy < 0.9
    assert bare().provenance["passes"]["gradient"] < apgd.provenance["passes"]["gradient"] / 3
    assert sum(finding.value for finding in bare().findings) == pytest.approx(1)


@pytest.mark.parametrize("mask", MASKS)
def test_masking_is_seen_through_and_flagged(mask):
    forward, flag = MASKS[mask]
    result = robcaps.evaluate(Apply(trained_cnn(), forward), data(), "auto", eps=EPS)
    assert result.points[0].robust_accuracy == pytest.approx(bare().points[0].robust_accuracy, abs=0.0201)
    assert flag in flag_names(result)


def test_preprocessing_after_a_cast_keeps_its_gradient():
    images, labels = data()
    result = robcaps.evaluate(Apply(trained_cnn(), bytes_then_moved), (1 - images.flip(3), labels), "auto", eps=EPS)
    assert result.points[0].robust_accuracy == pytest.approx(bare().points[0].robust_accuracy, abs=0.0201)
    assert flag_names(result) == {"masked-gradients"}


def test_a_softmax_out_of_reach_is_not_passed_off_as_handled():
    model, images, labels = linear_problem(4)
    hidden = Apply(model, lambda model, images: (scores := model(images).exp()) / scores.sum(1, keepdim=True))
    (flag,) = robcaps.evaluate(hidden, (images, labels), "auto", eps=0.2).flags
    assert "Make the model return them" in flag


def test_a_coin_tossed_once_for_the_batch_is_noticed():
    model, images, labels = linear_problem(4)
    flipping = Apply(model, lambda model, images: model(images.flip(3) if torch.rand(()) < 0.5 else images))
    assert all("random-outputs" in flag_names(robcaps.evaluate(flipping, (images, labels), seed=n)) for n in range(8))


def test_a_failing_backward_pass_is_named():
    model, images, labels = linear_problem(4)
    with pytest.raises(robcaps.RobcapsError, match=r"cannot be differentiated.*inplace"):
        robcaps.attack(Apply(model, lambda model, x: model(x).exp().add_(1)), images, labels, "pgd", eps=0.1)


def test_a_named_attack_is_fooled_by_rounding_and_says_so():
    result = robcaps.evaluate(Apply(trained_cnn(), MASKS["rounding"][0]), data(), "pgd", eps=EPS, steps=3)
    assert result.points[0].robust_accuracy > bare().points[0].robust_accuracy + 0.2
    assert "zero-gradients" in flag_names(result)
    matrix = robcaps.transfer([Apply(trained_cnn(), MASKS["rounding"][0]), trained_cnn()], data(), "fgsm", eps=EPS)
    assert "zero-gradients" in flag_names(matrix)


def test_a_model_with_no_gradient_anywhere_gets_the_whole_black_box_stage():
    model, images, labels = linear_problem(20)
    weight, bias = model[1].weight.numpy(), model[1].bias.numpy()
    opaque = Apply(None, lambda _, images: torch.from_numpy(images.detach().flatten(1).numpy() @ weight.T + bias))
    result = robcaps.evaluate(opaque, (images, labels), "auto", eps=0.01)
    assert result.records.survives(0.01).tolist() == (boundary_distance(model, images, "linf") > 0.01).tolist()
    assert flag_names(result) == {"zero-gradients"}


def backwards(model, images):
    scores = model(images)
    return 2 * scores.data - scores


def test_gradients_that_point_the_wrong_way_lose_to_the_black_box_stage():
    model, images, labels = linear_problem(30)
    misleading, truth = Apply(model, backwards), boundary_distance(model, images, "linf") > 0.01
    result = robcaps.evaluate(misleading, (images, labels), "auto", eps=0.01)
    assert result.records.survives(0.01).tolist() == truth.tolist()
    assert flag_names(result) == {"black-box-wins", "unbounded-survivors"}

    white, black = (robcaps.evaluate(misleading, (images, labels), name, eps=0.01) for name in ("bim", "square"))
    assert "black-box-wins" in flag_names(robcaps.worst_case([white, black]))
    honest = robcaps.evaluate(model, (images, labels), "bim", eps=0.01)
    assert robcaps.worst_case([honest, robcaps.evaluate(model, (images, labels), "square", eps=0.01)]).flags == []


def test_gradients_of_a_randomised_model_are_averaged_and_judged_on_fresh_draws():
    model, images, labels = linear_problem(80)

    def noisy_gradient(model, images):
        """The scores barely vary, and each draw's gradient is mostly noise."""
        noise = torch.randn_like(images) * 3 * model[1].weight.std()
        wobble = ((images - images.data) * noise).sum((1, 2, 3)) + 1e-3 * torch.randn(len(images))
        return model(images) + torch.stack([wobble, -wobble], 1)

    truth = float((boundary_distance(model, images, "linf") > 0.012).float().mean())
    noisy = Apply(model, noisy_gradient)
    single, averaged = (robcaps.evaluate(noisy, (images, labels), "fgsm", eps=0.012, draws=n) for n in (1, 400))
    auto = robcaps.evaluate(noisy, (images, labels), "auto", eps=0.012, draws=6)
    assert single.points[0].robust_accuracy > truth + 0.2
    assert [result.points[0].robust_accuracy for result in (averaged, auto)] == pytest.approx([truth] * 2, abs=0.05)
    assert auto.attack["draws"] == 6
    assert registry().resolve("attack", "auto").options["draws"] > 1
    assert bare().attack["draws"] == 1
    assert "random-outputs" in flag_names(auto)


def test_a_sweep_infers_nothing():
    result = robcaps.evaluate(trained_cnn(), data(), "auto", eps=[0.02, EPS])
    assert result.provenance["pairs"]["inferred"] == 0
    assert result.points[1].robust_accuracy <= bare().points[0].robust_accuracy


def test_full_strength_examples_go_far_past_the_boundary():
    images, labels = data()
    stopped, full = (
        robcaps.attack(trained_cnn(), images, labels, "auto", eps=0.2, early_stop=on) for on in (True, False)
    )
    confidence = [trained_cnn()(found.adversarial).softmax(1).gather(1, labels[:, None]) for found in (stopped, full)]
    assert confidence[1].mean() < confidence[0].mean() / 3
