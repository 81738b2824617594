"""Dynamic routing between two lists of capsules, without ever storing the votes."""

from torch import Tensor

from robcaps_capsules import blocks
from robcaps_capsules.fusion import fused_by
from robcaps_capsules.squash import squash
from robcaps_capsules.votes import (
    agreement,
    agreement_with,
    expected_poses,
    scale_poses,
    scaled_votes,
    summed_votes,
    weighted_votes,
)


def route(poses: Tensor, weight: Tensor, bias: Tensor | None, iterations: int) -> Tensor:
    """From poses (N, child_size, children) to parents (N, parents, parent_size), in at least float32."""

    def activate(sums: Tensor) -> Tensor:
        return squash(sums if bias is None else sums + bias)

    parents = total = activate(summed_votes(poses, weight) / len(weight))
    for _ in range(iterations - 1):
        # Agreement is linear in the parent, so the logits so far are the agreement with the parents' running sum.
        parents = activate(_agreeing_votes(total, poses, weight))
        total = total + parents
    return parents


def _agreeing_votes(parents: Tensor, poses: Tensor, weight: Tensor) -> Tensor:
    """Σ_i c_ij û_ij. A CPU takes a few parents at a time on either side of the softmax, and a kernel takes all."""
    if blocks.pay(poses, weight):
        return weighted_votes(agreement_with(parents, poses, weight).softmax(0), poses, weight)
    return scaled_votes(coupled_poses(expected_poses(parents, poses, weight), poses), weight)


@fused_by("robcaps_routing_dynamic.dense_triton")
def coupled_poses(expected: Tensor, poses: Tensor) -> Tensor:
    """c_ij u_i, where c is the softmax over parents of the agreement û_ij · v_j = u_i · (W_ijᵀ v_j).

    `expected` is W_ijᵀ v_j. Like the result, it is (parents, N, child_size, children).
    """
    return scale_poses(agreement(expected, poses).softmax(0), poses)
