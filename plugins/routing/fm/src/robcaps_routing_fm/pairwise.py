"""FM agreement between stored votes (children, N, size, parents)."""

from typing import Any

import torch
from torch import Tensor

from robcaps_capsules.fusion import fused_by
from robcaps_capsules.rescaling import rescaled, to_length

EPSILON = 1e-20


def unit_votes(votes: Tensor) -> Tensor:
    return rescaled(votes, to_length(1.0, EPSILON))


@fused_by("robcaps_routing_fm.pairwise_triton")
def pairwise_agreement(votes: Tensor) -> Tensor:
    """The products of each ordered pair of different unit votes, over the number of children: (N, size, parents)."""
    return _PairwiseProducts.apply(unit_votes(votes)) / len(votes)


class _PairwiseProducts(torch.autograd.Function):
    """(Σu)² - Σu². Autograd's gradient would write four tensors of the votes' size, and this writes one."""

    @staticmethod
    def forward(ctx: Any, unit: Tensor) -> Tensor:
        ctx.save_for_backward(unit)
        return unit.sum(0).square() - (unit * unit).sum(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (unit,) = ctx.saved_tensors
        doubled = 2 * gradient.contiguous()
        return torch.addcmul(doubled * unit.sum(0), doubled, unit, value=-1)
