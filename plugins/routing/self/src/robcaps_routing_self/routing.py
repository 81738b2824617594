"""Self-routing, without ever storing the votes."""

import torch
from torch import Tensor

from robcaps_capsules.dtypes import widened
from robcaps_capsules.fusion import fused_by
from robcaps_capsules.votes import scale_poses, scaled_votes

# Keeps the weighted means defined when every child is silent.
EPSILON = 1e-8


def route(poses: Tensor, activations: Tensor, weight: Tensor, router: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """From poses (N, child_size, children) and activations (N, children) to the parents' poses and activations.

    `router` is (children, parents, child_size) and `bias` is (children, parents).
    """
    scaled, received = routed_poses(poses, activations, router, bias)
    parents = scaled_votes(scaled, weight) / (received[..., None] + EPSILON)
    return parents, received / (activations.sum(1, keepdim=True) + EPSILON)


@fused_by("robcaps_routing_self.routing_triton")
def routed_poses(poses: Tensor, activations: Tensor, router: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """c_ij a_i u_i as (parents, N, child_size, children), and Σ_i c_ij a_i as (N, parents)."""
    logits = widened(torch.einsum("ijd,ndi->jni", router, poses)) + bias.T[:, None]
    couplings = logits.softmax(0) * activations
    return scale_poses(couplings, poses), couplings.sum(2).T
