"""Small models and data whose behaviour is known, shared by the tests."""

import contextlib
import functools

import torch
from torch import nn

import robcaps
from robcaps_core import progress
from robcaps_core.plugins.registry import registry


@functools.cache
def digits(split="test"):
    return robcaps.load_dataset("mnist-5k", split).tensors()


def small_cnn(classes=10):
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 5, 2), nn.ReLU(), nn.Flatten(), nn.Linear(512, classes)
    )


@functools.cache
def trained_cnn():
    """Trained by a plain loop that owes nothing to robcaps. Tests must not change it."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model, (images, labels) = small_cnn(), digits("train")
        optimiser = torch.optim.Adam(model.parameters(), 5e-3)
        for _ in range(3):
            for batch in torch.randperm(len(images)).split(64):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
                optimiser.step()
    return model.eval().requires_grad_(False)


def linear_problem(count=60, classes=2):
    """A linear model, images far from 0 and 1, and the labels that it gives them."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, classes)).requires_grad_(False)
    model[1].bias.copy_(-model[1].weight.sum(1) / 2)
    images = 0.35 + 0.3 * torch.rand(count, 3, 4, 4)
    return model, images, model(images).argmax(1)


def boundary_distance(model, images, norm):
    """The closed form for a two-class `linear_problem`: the score gap over the dual norm of the weights."""
    scores, weight = model(images).double(), model[1].weight.double()
    return (scores[:, 0] - scores[:, 1]).abs() / (weight[0] - weight[1]).norm(1 if norm == "linf" else 2)


class Apply(nn.Module):
    """Calls `function(model, images)`, to put something odd around a model."""

    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, images):
        return self.function(self.model, images)


@contextlib.contextmanager
def registered(*arguments, **keywords):
    plugin = robcaps.Plugin(*arguments, **keywords)
    robcaps.register(plugin)
    try:
        yield plugin.name
    finally:
        registry().remove(plugin.kind, plugin.name)


class Counting(progress.Listener):
    """Appends to `done` each advance of the tasks whose title starts with `prefix`."""

    def __init__(self, prefix, done):
        self.prefix, self.done = prefix, done

    @contextlib.contextmanager
    def task(self, title, total):
        yield self.done.append if title.startswith(self.prefix) else lambda amount: None
