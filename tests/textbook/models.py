"""ShallowCaps and DeepCaps, each built from the weights of a robcaps model with the default routing."""

import copy

import torch
from torch import nn
from torch.nn import functional

from tests.textbook import routing


def plain(module):
    """A copy in torch's default memory layout."""
    return copy.deepcopy(module).to(memory_format=torch.contiguous_format)


def parameter(tensor):
    return nn.Parameter(tensor.detach().clone(memory_format=torch.contiguous_format))


def flatten_capsules(features, size):
    """(n, d × types, H, W) to (n, H × W × types, d)."""
    return features.unflatten(1, (size, -1)).permute(0, 3, 4, 2, 1).flatten(1, 3)


class CapsNet(nn.Module):
    """Returns class lengths. The decoder holds no capsule layer, so it is robcaps' own."""

    def __init__(self, ours):
        super().__init__()
        self.stem, self.stem_norm, self.decoder = plain(ours.stem), plain(ours.stem_norm), plain(ours.decoder)
        self.normalise = plain(ours.normalise)
        self.matrices = parameter(routing.matrices(ours.classifier.weight, 8))
        self.bias = None if ours.classifier.bias is None else parameter(ours.classifier.bias)

    def class_capsules(self, images):
        return routing.dynamic_routing(routing.votes(self.primary_capsules(images), self.matrices), self.bias)

    def forward(self, images):
        return self.class_capsules(images).norm(dim=-1)

    def vote_scores(self, images):
        return routing.squash(routing.votes(self.primary_capsules(images), self.matrices).mean(1)).norm(dim=-1)

    def loss(self, images, labels):
        capsules = self.class_capsules(images)
        lengths, present = capsules.norm(dim=-1), functional.one_hot(labels, capsules.shape[1])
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

    def forward(self, features):
        children = features.unflatten(1, (8, -1)).transpose(1, 2)
        return routing.grid_routing(children, self.kernel, self.bias).transpose(1, 2).flatten(1, 2)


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
        self.cells = nn.Sequential(*map(Cell, ours.cells))
        self.routed_cell = Cell(ours.routed_cell, skip=RoutedConvCaps)

    def primary_capsules(self, images):
        third = self.cells(self.stem_norm(self.stem(self.normalise(images).flip(2, 3)).relu()))
        return torch.cat([flatten_capsules(self.routed_cell(third), 8), flatten_capsules(third, 8)], 1)


def textbook_twin(ours):
    """The textbook form of a robcaps ShallowCaps or DeepCaps, with the same weights and mode."""
    return {"ShallowCaps": ShallowCaps, "DeepCaps": DeepCaps}[type(ours).__name__](ours).train(ours.training)
