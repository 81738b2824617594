"""Routing between two capsule maps. Votes are a shared 3×3 convolution, and are never stored."""

from torch import Tensor

from robcaps_capsules.dtypes import widened
from robcaps_capsules.fusion import fused_by
from robcaps_capsules.squash import squash


def route(patches: Tensor, weight: Tensor, bias: Tensor, iterations: int, joint: bool) -> Tensor:
    """From patches (N, positions, children, features) to parents (N, positions, parents, parent_size).

    `weight` is (parents, parent_size, features). With `joint`, one softmax spans parents and positions.
    """
    positions = patches.shape[1]
    share = 1 / (len(weight) * (positions if joint else 1))
    sums = widened(patches.sum(2) @ weight.flatten(0, 1).T).unflatten(2, weight.shape[:2])
    parents = total = squash(sums * share + bias)
    for _ in range(iterations - 1):
        expected = _for_each_parent(total.to(weight.dtype), weight)
        if joint:
            pooled = pooled_patches(expected, patches)
        else:
            pooled = pooled_patches(expected.flatten(0, 1)[:, None], patches.flatten(0, 1)[:, None]).view_as(expected)
        parents = squash(widened(_for_each_parent(pooled, weight.transpose(1, 2))) + bias)
        total = total + parents
    return parents


@fused_by("robcaps_routing_dynamic.grid_triton")
def pooled_patches(expected: Tensor, patches: Tensor) -> Tensor:
    """Σ_i c_ijp x_ip, where c is the softmax of the agreement over the parents and positions of a group.

    `expected` and the result are (groups, positions, parents, features), and `patches` has children for parents.
    """
    logits = expected @ patches.transpose(2, 3)
    return logits.flatten(1, 2).softmax(1).view_as(logits).to(patches.dtype) @ patches


def _for_each_parent(vectors: Tensor, matrices: Tensor) -> Tensor:
    """Multiply vectors (N, positions, parents, a) by their parent's matrix, from (parents, a, b)."""
    return (vectors.flatten(0, 1).transpose(0, 1) @ matrices).transpose(0, 1).unflatten(0, vectors.shape[:2])
