"""Inverted dot-product attention and YaoCaps. Indices: n sample, i child, j parent, a, x and b matrix sides."""

import math

import torch

from tests.textbook.backbones import basic_stage, batch_norm, convolve


def layer_norm(poses, layer):
    centred = poses - poses.mean(-1, keepdim=True)
    return centred / ((centred**2).mean(-1, keepdim=True) + 1e-5).sqrt() * layer.weight + layer.bias


def votes(poses, rule):
    """Poses (n, i, d) to votes (n, i, j, d)."""
    side = math.isqrt(poses.shape[2])
    matrices = rule.weight.unflatten(2, (side, -1))
    return torch.einsum("niax,jbxi->nijab", poses.unflatten(2, (side, side)), matrices).flatten(3)


def routing_pass(poses, rule, parents=None):
    cast = votes(poses, rule)
    logits = cast.new_zeros(cast.shape[:3]) if parents is None else torch.einsum("nijd,njd->nij", cast, parents)
    couplings = (logits / math.sqrt(cast.shape[3])).softmax(2)
    return layer_norm(torch.einsum("nij,nijd->njd", couplings, cast), rule.norm)


def window_pass(poses, rule, stride, parents=None):
    """A pass within each 3×3 window of a map (n, H, W, types, d)."""

    def at(row, column):
        window = poses[:, row * stride : row * stride + 3, column * stride : column * stride + 3]
        held = None if parents is None else parents[:, row, column]
        return routing_pass(window.permute(0, 3, 1, 2, 4).flatten(1, 3), rule, held)

    rows, columns = ((side - 3) // stride + 1 for side in poses.shape[1:3])
    return torch.stack([torch.stack([at(row, column) for column in range(columns)], 1) for row in range(rows)], 1)


def yaocaps(ours, images, iterations=2):
    """Scores and vote scores. Every layer is updated in every iteration, from the iteration before."""

    def one_pass(index, poses, parents=None):
        if index < 2:
            return window_pass(poses, ours.layers[index], (2, 1)[index], parents)
        return routing_pass(poses.flatten(1, -2), ours.layers[index], parents)

    trunk = ours.backbone
    features = batch_norm(convolve(images, trunk.conv1), trunk.bn1).relu()
    features = convolve(basic_stage(basic_stage(features, trunk.layer1, 1), trunk.layer2, 2), trunk.primary)
    state = [layer_norm(features.permute(0, 2, 3, 1).unflatten(3, (32, -1)), ours.primary_norm)]
    for index in range(len(ours.layers)):
        state.append(one_pass(index, state[index]))
    children = state[-2]
    for _ in range(iterations - 1):
        children = state[-2]
        state = [state[0], *(one_pass(index, state[index], state[index + 1]) for index in range(len(ours.layers)))]
    mean_votes = layer_norm(votes(children.flatten(1, -2), ours.layers[-1]).mean(1), ours.layers[-1].norm)
    return tuple(poses @ ours.readout.weight[0] + ours.readout.bias for poses in (state[-1], mean_votes))
