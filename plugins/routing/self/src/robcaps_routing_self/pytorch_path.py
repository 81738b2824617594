"""Self-routing in plain PyTorch, without ever storing the votes."""

import torch
from torch import Tensor

from robcaps_capsules.dtypes import widened
from robcaps_capsules.votes import weighted_votes

# Keeps the weighted means defined when every child is silent.
EPSILON = 1e-8


def route(poses: Tensor, activations: Tensor, weight: Tensor, router: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """From poses (N, child_size, children) and activations (N, children) to the parents' poses and activations.

    `router` is (children, parents, child_size) and `bias` is (children, parents).
    """
    logits = widened(torch.einsum("ijd,ndi->jni", router, poses)) + bias.T[:, None]
    couplings = logits.softmax(0) * activations
    received = couplings.sum(2).T
    parents = weighted_votes(couplings, poses, weight) / (received[..., None] + EPSILON)
    return parents, received / (activations.sum(1, keepdim=True) + EPSILON)
