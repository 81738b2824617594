"""`textbook_twin`: a robcaps model's weights in a module that runs none of robcaps' code."""

import copy
import functools
from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional

from tests.textbook import baselines, efficient_capsnet, fmcaps, resnet_caps, routing, yaocaps
from tests.textbook.routing import flatten_capsules


def plain(module):
    """A copy in torch's default memory layout."""
    return copy.deepcopy(module).to(memory_format=torch.contiguous_format)


def parameter(tensor):
    return nn.Parameter(tensor.detach().clone(memory_format=torch.contiguous_format))


def weights_of(ours):
    """Copies of a module's tensors under the same names, in torch's own containers."""
    children = OrderedDict((name, weights_of(child)) for name, child in ours.named_children())
    holder = nn.Sequential(children)
    for name in ("bias", "eps"):
        if not torch.is_tensor(setting := getattr(ours, name, None)) and name not in children:
            setattr(holder, name, setting)
    for name, weight in ours.named_parameters(recurse=False):
        holder.register_parameter(name, parameter(weight))
    for name, buffer in ours.named_buffers(recurse=False):
        holder.register_buffer(name, buffer.clone())
    return holder


class Normalise(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.is_identity = ours.is_identity
        self.register_buffer("mean", ours.mean.clone())
        self.register_buffer("std", ours.std.clone())

    def forward(self, images):
        return images if self.is_identity else (images - self.mean) / self.std


class Network(nn.Module):
    """One of the networks that are written as a function of weights and normalised images."""

    def __init__(self, scores, ours):
        super().__init__()
        self.scores, self.weights, self.normalise = scores, weights_of(ours), Normalise(ours.normalise)

    def forward(self, images):
        return self.scores(self.weights, self.normalise(images))


class Classifier(Network):
    def loss(self, images, labels):
        return functional.cross_entropy(self(images), labels)


class DynamicLayer(nn.Module):
    """A class layer: from child poses to the parents' poses and scores."""

    def __init__(self, ours):
        super().__init__()
        self.matrices, self.iterations = parameter(routing.matrices(ours.weight, 8)), ours.options.iterations
        self.bias = None if ours.bias is None else parameter(ours.bias)

    def forward(self, poses):
        parents = routing.dynamic_routing(routing.votes(poses, self.matrices), self.bias, self.iterations)
        return parents, parents.norm(dim=-1)


class SelfRoutingLayer(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.matrices = parameter(routing.matrices(ours.weight, 8))
        self.router, self.bias = parameter(ours.router), parameter(ours.router_bias)

    def forward(self, poses):
        return routing.self_routing(poses, poses.norm(dim=-1), self.matrices, self.router, self.bias)


CLASS_LAYERS = {"dynamic": DynamicLayer, "3d": DynamicLayer, "none": DynamicLayer, "self": SelfRoutingLayer}


class CapsNet(nn.Module):
    """Returns class scores. The decoder holds no capsule layer and only training runs it, so it is robcaps' own."""

    def __init__(self, ours):
        super().__init__()
        self.stem, self.stem_norm, self.decoder = plain(ours.stem), plain(ours.stem_norm), plain(ours.decoder)
        self.normalise = Normalise(ours.normalise)
        self.classifier = CLASS_LAYERS[ours.card.routing.name](ours.classifier)

    def forward(self, images):
        return self.classifier(self.primary_capsules(images))[1]

    def vote_scores(self, images):
        votes = routing.votes(self.primary_capsules(images), self.classifier.matrices)
        return routing.squash(votes.mean(1)).norm(dim=-1)

    def loss(self, images, labels):
        """The loss of the rules that score by length."""
        capsules, lengths = self.classifier(self.primary_capsules(images))
        present = functional.one_hot(labels, capsules.shape[1])
        margins = present * (0.9 - lengths).relu() ** 2 + 0.5 * (1 - present) * (lengths - 0.1).relu() ** 2
        error = functional.mse_loss(self.decoder(capsules, labels), images)
        return margins.sum(1).mean() + self.reconstruction_weight * error


class ShallowCaps(CapsNet):
    reconstruction_weight = 0.392

    def __init__(self, ours):
        super().__init__(ours)
        self.primary = plain(ours.primary)

    def primary_capsules(self, images):
        return routing.squash(
            flatten_capsules(self.primary(self.stem_norm(self.stem(self.normalise(images)).relu())), 8)
        )


class ConvCaps(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.weight, self.stride, self.size = parameter(ours.weight), ours.stride, ours.size

    def forward(self, features):
        features = functional.conv2d(features, self.weight, stride=self.stride, padding=1)
        return routing.squash(features.unflatten(1, (self.size, -1)), dim=1).flatten(1, 2)


class RoutedConvCaps(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.kernel, self.bias = parameter(routing.grid_kernel(ours.weight)), parameter(ours.bias)
        self.iterations, self.joint = ours.iterations, ours.joint

    def forward(self, features):
        children = features.unflatten(1, (8, -1)).transpose(1, 2)
        parents = routing.grid_routing(children, self.kernel, self.bias, self.iterations, self.joint)
        return parents.transpose(1, 2).flatten(1, 2)


class Cell(nn.Module):
    def __init__(self, ours, skip=ConvCaps):
        super().__init__()
        self.entry, self.first, self.second = ConvCaps(ours.entry), ConvCaps(ours.first), ConvCaps(ours.second)
        self.skip = skip(ours.skip)

    def forward(self, features):
        halved = self.entry(features)
        return self.second(self.first(halved)) + self.skip(halved)


class DeepCaps(CapsNet):
    reconstruction_weight = 0.4

    def __init__(self, ours):
        super().__init__(ours)
        self.sides = ours.sides
        self.cells = nn.Sequential(*map(Cell, ours.cells))
        self.routed_cell = Cell(ours.routed_cell, skip=RoutedConvCaps)

    def primary_capsules(self, images):
        if images.shape[2:] != self.sides:
            images = functional.interpolate(images, self.sides, mode="bilinear", antialias=True)
        third = self.cells(self.stem_norm(self.stem(self.normalise(images).flip(2, 3)).relu()))
        return torch.cat([flatten_capsules(self.routed_cell(third), 8), flatten_capsules(third, 8)], 1)


def _yaocaps(ours):
    return Classifier(functools.partial(yaocaps.scores, iterations=ours.classifier.options.iterations), ours)


TWINS = {
    "shallowcaps": ShallowCaps,
    "shallowcaps-1024": ShallowCaps,
    "deepcaps": DeepCaps,
    "deepcaps-64": DeepCaps,
    "yaocaps": _yaocaps,
    "fmcaps": functools.partial(Classifier, fmcaps.scores),
    "efficient-capsnet": functools.partial(Network, efficient_capsnet.scores),
    "shallowcaps-resnet18": functools.partial(Network, resnet_caps.scores),
    "lenet": functools.partial(Classifier, baselines.lenet),
    "resnet20": functools.partial(Classifier, baselines.resnet20),
    "resnet32": functools.partial(Classifier, baselines.resnet32),
    "deepcaps-cnn": functools.partial(Classifier, baselines.deepcaps_cnn),
}


def textbook_twin(ours):
    """The textbook form of a robcaps model, with the same weights and mode.

    ShallowCaps and DeepCaps may have any rule of `CLASS_LAYERS`. The others must have their default form.
    """
    return TWINS[ours.card.name](ours).train(ours.training)
