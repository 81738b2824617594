"""FM agreement and FMCaps. Indices: n sample, i and k children, j parent, a, x and b matrix sides."""

import math

import torch

from tests.textbook.backbones import batch_norm, convolve, pre_activation_stages
from tests.textbook.routing import squash


def unit_votes(poses, rule, training=False):
    """Poses (n, i, d) to votes (n, i, j, d)."""
    side = math.isqrt(poses.shape[2])
    matrices = rule.weight.unflatten(2, (side, -1))
    votes = torch.einsum("niax,ixbj->nijab", poses.unflatten(2, (side, side)), matrices).flatten(3)
    if training:
        votes = (votes - votes.mean((0, 1, 2))) / (votes.var((0, 1, 2), correction=0) + 1e-5).sqrt()
        votes = votes * rule.norm.weight + rule.norm.bias
    else:
        votes = batch_norm(votes, rule.norm, dim=3)
    return votes / votes.norm(dim=3, keepdim=True)


def agreement(votes):
    """The elementwise products of each ordered pair of different children, over their number: (n, j, d)."""
    different = 1 - torch.eye(votes.shape[1], dtype=votes.dtype)
    return torch.einsum("nijd,ik,nkjd->njd", votes, different, votes) / votes.shape[1]


def linear_time_agreement(votes):
    """The same, by the paper's identity."""
    return (votes.sum(1) ** 2 - (votes**2).sum(1)) / votes.shape[1]


def class_votes(ours, images):
    pixels = images.flatten(1)
    deviation = pixels.std(1, correction=0, keepdim=True).clamp_min(pixels.shape[1] ** -0.5)
    features = ((pixels - pixels.mean(1, keepdim=True)) / deviation).view_as(images)
    trunk = ours.backbone
    features = batch_norm(convolve(features, trunk.stem[0]), trunk.stem[1]).relu_()
    features = convolve(pre_activation_stages(features, trunk, activated=True), trunk.primary, 2)
    poses = squash(batch_norm(features.permute(0, 2, 3, 1).reshape(len(images), -1, 16), ours.primary_norm, dim=2))
    *hidden, classifier = ours.layers
    for rule in hidden:
        poses = linear_time_agreement(unit_votes(poses, rule))
    return unit_votes(poses, classifier)


def scores(ours, images):
    return linear_time_agreement(class_votes(ours, images)).sum(2)


def fmcaps(ours, images):
    """Scores, and vote scores from the mean vote alone."""
    votes = class_votes(ours, images)
    return agreement(votes).sum(2), votes.shape[1] * (votes.mean(1) ** 2).sum(2) - 1
