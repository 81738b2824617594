"""Squash and the routing rules. Indices: n sample, i child, j parent, p position, d and e pose dimensions."""

import torch


def squash(s, dim=-1):
    squares = (s * s).sum(dim, keepdim=True)
    return squares / (1 + squares) * s / torch.sqrt(squares + 1e-7)


def flatten_capsules(features, size):
    """(n, d × types, H, W) to (n, H × W × types, d)."""
    return features.unflatten(1, (size, -1)).permute(0, 3, 4, 2, 1).flatten(1, 3)


def matrices(weight, child_size):
    """Unpack robcaps' (parents, parent_size, child_size × children) into one matrix for each pair: (i, j, e, d)."""
    return weight.unflatten(2, (child_size, -1)).permute(3, 0, 1, 2).contiguous()


def votes(poses, matrices):
    return torch.einsum("ijed,nid->nije", matrices, poses)


def dynamic_routing(votes, bias=None, iterations=3):
    """Votes (n, i, j, e) to parents (n, j, e)."""
    logits = votes.new_zeros(votes.shape[:3])
    for iteration in range(iterations):
        sums = (logits.softmax(2)[..., None] * votes).sum(1)
        parents = squash(sums if bias is None else sums + bias)
        if iteration < iterations - 1:
            logits = logits + (votes * parents[:, None]).sum(-1)
    return parents


def grid_kernel(weight):
    """Unpack robcaps' (parents, parent_size, 3 × 3 × child_size) into a convolution's (j × e, d, 3, 3)."""
    return weight.flatten(0, 1).unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2).contiguous()


def grid_routing(children, kernel, bias, iterations=3, joint=True):
    """Children (n, i, d, H, W) to parents (n, j, e, H, W). `bias` is (j, e)."""
    count, types, _, height, width = children.shape
    votes = torch.conv2d(children.flatten(0, 1), kernel, padding=1).view(count, types, *bias.shape, height * width)
    logits = votes.new_zeros(count, types, len(bias), height * width)
    for iteration in range(iterations):
        couplings = logits.flatten(2).softmax(2).view_as(logits) if joint else logits.softmax(2)
        parents = squash((couplings[:, :, :, None] * votes).sum(1) + bias[..., None], dim=2)
        if iteration < iterations - 1:
            logits = logits + (votes * parents[:, None]).sum(3)
    return parents.unflatten(3, (height, width))


def self_routing(poses, activations, matrices, router, bias):
    """Poses (n, i, d) and activations (n, i) to those of the parents. `router` is (i, j, d), `bias` (i, j)."""
    weights = (torch.einsum("ijd,nid->nij", router, poses) + bias).softmax(2) * activations[..., None]
    parents = (weights[..., None] * votes(poses, matrices)).sum(1) / (weights.sum(1)[..., None] + 1e-8)
    return parents, weights.sum(1) / (activations.sum(1, keepdim=True) + 1e-8)
