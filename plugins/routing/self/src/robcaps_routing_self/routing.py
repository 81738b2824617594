"""Self-routing, without ever storing the votes."""

from torch import Tensor

from robcaps_capsules import blocks
from robcaps_capsules.dtypes import widened
from robcaps_capsules.fusion import fused_by
from robcaps_capsules.products import SumOfProducts
from robcaps_capsules.votes import scale_poses, scaled_votes, weighted_votes

# Keeps the weighted means defined when every child is silent.
EPSILON = 1e-8


def route(poses: Tensor, activations: Tensor, weight: Tensor, router: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """From poses (N, child_size, children) and activations (N, children) to the parents' poses and activations.

    `router` is (children, parents, child_size) and `bias` is (children, parents).
    """
    if blocks.pay(poses, weight):
        couplings, received = _couplings(poses, activations, router, bias)
        sums = weighted_votes(couplings, poses, weight)
    else:
        scaled, received = routed_poses(poses, activations, router, bias)
        sums = scaled_votes(scaled, weight)
    return sums / (received[..., None] + EPSILON), received / (activations.sum(1, keepdim=True) + EPSILON)


@fused_by("robcaps_routing_self.routing_triton")
def routed_poses(poses: Tensor, activations: Tensor, router: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """c_ij a_i u_i as (parents, N, child_size, children), and Σ_i c_ij a_i as (N, parents)."""
    couplings, received = _couplings(poses, activations, router, bias)
    return scale_poses(couplings, poses), received


def _couplings(poses: Tensor, activations: Tensor, router: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """c_ij a_i as (parents, N, children), and its sum over the children."""
    children, parents = bias.shape
    routes = router.permute(1, 2, 0).contiguous()[:, None]
    logits = SumOfProducts.apply(routes, poses[None], (parents, len(poses), 1, children)).squeeze(2)
    couplings = (widened(logits) + bias.T.contiguous()[:, None]).softmax(0) * activations
    return couplings, couplings.sum(2).T
