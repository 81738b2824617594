"""Self-attention routing and Efficient-CapsNet. Indices: n sample, i and k children, j parent, e dimension."""

import math

import torch

from tests.textbook import routing
from tests.textbook.backbones import batch_norm, convolve


def squash(s):
    lengths = s.norm(dim=-1, keepdim=True)
    return (1 - torch.exp(-lengths)) * s / lengths


def votes(poses, rule):
    return routing.votes(poses, routing.matrices(rule.weight, poses.shape[2]))


def self_attention(votes, rule):
    """Votes (n, i, j, e) to parents (n, j, e)."""
    attention = torch.einsum("nije,nkje->nikj", votes, votes) / math.sqrt(votes.shape[3])
    couplings = attention.sum(2).softmax(2) + rule.priors[:, 0].T
    return squash((couplings[..., None] * votes).sum(1) + (0 if rule.bias is None else rule.bias))


def class_votes(ours, features):
    *layers, depthwise = ours.backbone
    for layer, stride in zip(layers, (1, 1, 1, 2), strict=True):
        features = batch_norm(convolve(features, layer[0], stride, padded=False).relu_(), layer[2])
    features = torch.conv2d(features, depthwise.weight, depthwise.bias, groups=features.shape[1])
    return votes(squash(features.view(-1, 16, 8)), ours.classifier)


def scores(ours, images):
    return self_attention(class_votes(ours, images), ours.classifier).norm(dim=-1)


def efficient_capsnet(ours, images):
    """Scores and vote scores."""
    cast = class_votes(ours, images)
    return self_attention(cast, ours.classifier).norm(dim=-1), squash(cast.mean(1)).norm(dim=-1)
