"""Nothing of the caller's changes."""

import contextlib
import random

import numpy
import pytest
import torch
from torch import nn

import robcaps
from tests.toys import Apply


def awkward_model(dtype=torch.float32):
    layers = [
        nn.Conv2d(3, 16, 3),
        nn.BatchNorm2d(16),
        nn.Dropout(),
        nn.Conv2d(16, 16, 3),
        nn.Flatten(),
        nn.Linear(256, 3),
    ]
    model = nn.Sequential(*layers).to(dtype)
    model[3].eval().requires_grad_(False)
    model[0].weight.grad = torch.ones_like(model[0].weight)
    return model


def snapshot(model, *tensors):
    named = [*model.parameters(), *model.buffers(), *tensors]
    return (
        [(module.training, len(module._forward_hooks), len(module._forward_pre_hooks)) for module in model.modules()],
        [(id(t), t.dtype, t.stride(), t.requires_grad, t.tolist(), t.grad is None or t.grad.tolist()) for t in named],
        torch.get_rng_state().tolist(),
        numpy.random.get_state()[1].tolist(),
        random.getstate(),
        torch.is_grad_enabled(),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_an_attack_leaves_no_trace(dtype, precision, mode):
    model, images, labels = awkward_model(dtype), torch.rand(12, 3, 8, 8).requires_grad_(), torch.arange(12) % 3
    with mode():
        before = snapshot(model, images, labels)
        result = robcaps.evaluate(model, (images, labels), "pgd", eps=0.5, precision=precision)
        found = robcaps.attack(model, images, labels, "pgd", eps=0.5, precision=precision)
        assert snapshot(model, images, labels) == before
    assert result.points[0].robust_accuracy == 0
    assert found.success.all()
    assert result.flags == []


def test_nor_does_one_that_fails_half_way():
    def fail_in_the_search(model, images):
        if images.requires_grad:
            raise KeyboardInterrupt
        return model(images)

    model, images, labels = Apply(awkward_model(), fail_in_the_search), torch.rand(12, 3, 8, 8), torch.arange(12) % 3
    before = snapshot(model, images)
    with pytest.raises(KeyboardInterrupt):
        robcaps.attack(model, images, labels, "pgd", eps=0.1)
    assert snapshot(model, images) == before


def test_a_model_that_works_in_place_cannot_spoil_the_images():
    model = Apply(awkward_model(), lambda model, images: model(images.sub_(0.5)))
    images, labels = torch.rand(12, 3, 8, 8), torch.arange(12) % 3
    before = images.clone()
    found = robcaps.attack(model, images, labels, "pgd", eps=0.1)
    assert torch.equal(images, before)
    assert (found.adversarial - images).abs().max() <= 0.1 + 1e-6


def test_training_works_on_a_copy():
    model, images, labels = awkward_model(), torch.rand(12, 3, 8, 8), torch.arange(12) % 3
    before = snapshot(model, images)
    trained = robcaps.train(model, (images, labels), epochs=2)
    assert snapshot(model, images) == before
    assert not torch.equal(trained.module[0].weight, model[0].weight)


def test_a_model_that_clips_its_own_weights_keeps_them():
    def clip(model, images):
        model[0].weight.data.clamp_(-0.01, 0.01)
        return model(images)

    model = Apply(awkward_model(), clip)
    before = snapshot(model)
    robcaps.evaluate(model, (torch.rand(4, 3, 8, 8), torch.arange(4) % 3))
    assert snapshot(model)[:2] == before[:2]
