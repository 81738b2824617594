"""Dynamic routing between two lists of capsules in plain PyTorch, without ever storing the votes."""

from torch import Tensor

from robcaps_capsules.products import SumOfProducts
from robcaps_capsules.squash import squash
from robcaps_capsules.votes import summed_votes, weighted_votes


def route(poses: Tensor, weight: Tensor, bias: Tensor | None, iterations: int) -> Tensor:
    """From poses (N, child_size, children) to parents (N, parents, parent_size), in at least float32."""

    def activate(sums: Tensor) -> Tensor:
        return squash(sums if bias is None else sums + bias)

    parents = total = activate(summed_votes(poses, weight) / len(weight))
    for _ in range(iterations - 1):
        # Agreement is linear in the parent, so the logits so far are the agreement with the parents' running sum.
        couplings = _agreement(poses, weight, total).softmax(0)
        parents = activate(weighted_votes(couplings, poses, weight))
        total = total + parents
    return parents


def _agreement(poses: Tensor, weight: Tensor, parents: Tensor) -> Tensor:
    """û_ij · v_j = u_i · (W_ijᵀ v_j), as (parents, N, children)."""
    expected = parents.transpose(0, 1).to(weight.dtype) @ weight
    count, size, children = poses.shape
    return SumOfProducts.apply(
        expected.unflatten(2, (size, children)), poses[None], (len(weight), count, 1, children)
    ).squeeze(2)
