"""Valid input that resembles a trap is neither refused nor given wrong advice."""

import dataclasses

import pytest
import torch
from torch import nn

import robcaps
from tests.toys import Apply, linear_problem


def flag_names(*arguments):
    return [flag.partition(":")[0] for flag in robcaps.evaluate(*arguments).flags]


def test_faint_16_bit_images_are_scored():
    linear, images, _ = linear_problem()
    model, faint = Apply(linear, lambda net, images: net(images * 300)), (images * 218).round() / 65535
    result = robcaps.evaluate(model, (faint, model(faint).argmax(1)))
    assert (faint.max() < 1 / 255, result.clean_accuracy, result.flags) == (True, 1, [])


def test_a_nearly_black_frame_is_attacked():
    model, images, _ = linear_problem(1)
    frame = (images > 0.5) / 255
    found = robcaps.attack(model, frame, model(frame).argmax(1), "fgsm", eps=0.01)
    assert found.distance.item() > 0


def test_resized_images_that_were_divided_twice_are_told_by_the_model():
    model, images, labels = linear_problem(100, 10)
    flags = robcaps.evaluate(model, (images / 255, labels)).flags
    assert any(flag.startswith("input-form") and "255 twice" in flag for flag in flags)


@pytest.mark.parametrize("shape", [(2, 24, 1), (4, 12, 1), (2, 8, 3)])
def test_signals_of_two_or_four_channels_are_not_channels_last(shape):
    model, images, labels = linear_problem()
    assert robcaps.evaluate(model, (images.view(-1, *shape), labels)).clean_accuracy == 1


def test_a_model_may_fail_in_any_way_on_a_form_that_is_only_tried():
    linear, images, labels = linear_problem()
    model = Apply(linear, lambda net, images: net(images[:, :, torch.arange(16)]))
    assert robcaps.evaluate(model, (images.view(-1, 3, 16, 1), 1 - labels)).clean_accuracy == 0


def with_spare_outputs(linear, spare, is_stray):
    """A spare output wins on the images that `is_stray` picks."""
    return Apply(linear, lambda net, x: torch.cat([net(x), (198 * is_stray(x) - 99.0).expand(-1, spare)], 1))


@pytest.mark.parametrize(("count", "spare", "threshold"), [(100, 998, 0.45), (1, 1, 0.0)])
def test_a_weak_model_with_spare_outputs_is_scored(count, spare, threshold):
    linear, images, labels = linear_problem(count)
    is_stray = lambda images: images[:, 0, 0, :1] > threshold  # noqa: E731
    result = robcaps.evaluate(
        with_spare_outputs(linear, spare, is_stray), robcaps.Split(images, labels, ("ant", "bee"))
    )
    assert result.clean_accuracy == pytest.approx(1 - is_stray(images).float().mean().item())
    assert result.clean_accuracy < 0.5


def test_adversarial_images_of_a_models_own_classes_are_not_in_another_order():
    linear, images, labels = linear_problem()
    names = ("ant", "bee")
    model = robcaps.train(linear.requires_grad_(), robcaps.Split(images, labels, names), epochs=1, learning_rate=0)
    fooling = 1 - images  # across the boundary, which passes through mid-grey
    assert "class-order" not in flag_names(model, robcaps.Split(fooling, labels, names))
    model.card = dataclasses.replace(model.card, class_names=())
    assert "class-order" in flag_names(model, robcaps.Split(fooling, labels, names))


def test_a_published_architecture_with_weights_for_raw_images_is_left_alone():
    model, images, labels = linear_problem(40, 1000)
    model.pretrained_cfg = {"mean": (0.2, 0.5, 0.8), "std": (0.25, 0.25, 0.25)}
    assert flag_names(model, (images, labels)) == []
    assert flag_names(model, (images[:3], labels[:3])) == ["input-form"]


def test_images_that_are_edited_between_calls_are_hashed_again():
    linear, images, labels = linear_problem()
    model = robcaps.train(nn.Sequential(*linear).requires_grad_(), (images, labels), epochs=1)
    data = robcaps.Split(torch.rand_like(images), labels)
    assert "seen-in-training" not in flag_names(model, data)
    data.images.copy_(images)
    assert "seen-in-training" in flag_names(model, data)


def test_a_checkpoint_without_hashes_of_its_images_opens(tmp_path):
    data = torch.rand(8, 1, 16, 16), torch.arange(8) % 2
    model = robcaps.train("lenet", data, epochs=1)
    expected = robcaps.evaluate(model, data).clean_accuracy
    del model.card.training["seen"]
    robcaps.save_model(model, tmp_path / "early.safetensors")
    assert robcaps.evaluate(robcaps.load_model(weights=tmp_path / "early.safetensors"), data).clean_accuracy == expected
