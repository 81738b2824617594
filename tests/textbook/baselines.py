"""The convolutional baselines. Each takes the robcaps model and normalised images."""

import torch
from torch.nn import functional

from tests.textbook.backbones import batch_norm, convolve, padded_stages, pre_activation_stages


def dense(features, layer):
    return functional.linear(features.flatten(1), layer.weight, layer.bias)


def lenet(ours, features):
    for layer in (ours.conv1, ours.conv2):
        features = functional.max_pool2d(convolve(features, layer, padded=False).relu_(), 2)
    return dense(dense(dense(features, ours.fc1).relu(), ours.fc2).relu(), ours.fc3)


def resnet20(ours, images):
    features = batch_norm(convolve(images, ours.conv1), ours.bn1).relu_()
    return dense(padded_stages(features, ours).mean((2, 3)), ours.linear)


def resnet32(ours, images):
    return dense(pre_activation_stages(convolve(images, ours.conv1), ours).mean((2, 3)), ours.linear)


def deepcaps_cnn(ours, images):
    def layer(features, modules, stride=1):
        return batch_norm(convolve(features, modules[0], stride), modules[1]).relu()

    maps = [batch_norm(convolve(images, ours.stem[0]).relu(), ours.stem[2])]
    for cell in (*ours.cells, ours.last_cell):
        halved = layer(maps[-1], cell.entry, 2)
        maps.append(layer(layer(halved, cell.first), cell.second) + layer(halved, cell.skip))
    return dense(torch.cat([maps[4].flatten(1), maps[3].flatten(1)], 1), ours.linear)
