"""Inverted dot-product attention and YaoCaps. Indices: n sample, i child, j parent, a, x and b matrix sides."""

import math

import torch

from tests.textbook.backbones import basic_stage, batch_norm, convolve


def layer_norm(poses, layer):
    return torch.layer_norm(poses, poses.shape[-1:], layer.weight, layer.bias)


def _as_matrices(poses, rule):
    side = math.isqrt(poses.shape[2])
    return poses.unflatten(2, (side, side)), rule.weight.unflatten(2, (side, -1))


def votes(poses, rule):
    """Poses (n, i, d) to votes (n, i, j, d)."""
    return torch.einsum("niax,jbxi->nijab", *_as_matrices(poses, rule)).flatten(3)


def routing_pass(poses, rule, parents=None):
    if parents is None:
        # The first couplings are equal, so one contraction does.
        sums = torch.einsum("niax,jbxi->njab", *_as_matrices(poses, rule)).flatten(2)
        return layer_norm(sums / sums.shape[1], rule.norm)
    cast = votes(poses, rule)
    couplings = (torch.einsum("nijd,njd->nij", cast, parents) / math.sqrt(cast.shape[3])).softmax(2)
    return layer_norm(torch.einsum("nij,nijd->njd", couplings, cast), rule.norm)


def window_pass(poses, rule, stride, parents=None):
    """A pass within each 3×3 window of a map (n, H, W, types, d)."""
    rows, columns = ([slice(start, side - 2 + start, stride) for start in range(3)] for side in poses.shape[1:3])
    windows = torch.stack([poses[:, row, column] for row in rows for column in columns], 4)
    held = None if parents is None else parents.flatten(0, 2)
    return routing_pass(windows.flatten(0, 2).flatten(1, 2), rule, held).unflatten(0, windows.shape[:3])


def _route(ours, images, iterations, every_layer=True):
    """The class layer's last children and its poses. Each iteration updates the layers from the one before."""

    def one_pass(index, poses, parents=None):
        if index < 2:
            return window_pass(poses, ours.layers[index], (2, 1)[index], parents)
        return routing_pass(poses.flatten(1, -2), ours.layers[index], parents)

    trunk = ours.backbone
    features = batch_norm(convolve(images, trunk.conv1), trunk.bn1).relu_()
    features = convolve(basic_stage(basic_stage(features, trunk.layer1, 1), trunk.layer2, 2), trunk.primary)
    state = [layer_norm(features.permute(0, 2, 3, 1).unflatten(3, (32, -1)), ours.primary_norm)]
    for index in range(len(ours.layers)):
        state.append(one_pass(index, state[index]))
    children = state[-2]
    for iterations_left in range(iterations - 1, 0, -1):
        children, updated = state[-2], range(len(ours.layers))[0 if every_layer else -iterations_left :]
        state[updated[0] + 1 :] = [one_pass(index, state[index], state[index + 1]) for index in updated]
    return children, state[-1]


def _read_out(ours, poses):
    return poses @ ours.readout.weight[0] + ours.readout.bias


def scores(ours, images, iterations=2):
    """Without the updates that cannot reach the logits, which would make a baseline several times slower."""
    return _read_out(ours, _route(ours, images, iterations, every_layer=False)[1])


def yaocaps(ours, images, iterations=2):
    """Scores and vote scores."""
    children, parents = _route(ours, images, iterations)
    mean_votes = layer_norm(votes(children.flatten(1, -2), ours.layers[-1]).mean(1), ours.layers[-1].norm)
    return _read_out(ours, parents), _read_out(ours, mean_votes)
