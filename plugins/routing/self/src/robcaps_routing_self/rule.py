"""The `self` rule, as a module."""

import torch
from torch import Tensor, nn

from robcaps_capsules.dtypes import widened
from robcaps_capsules.products import SumOfProducts
from robcaps_capsules.votes import MatrixRouting
from robcaps_core import Capsules, Options, RoutingLayer
from robcaps_routing_self.operators import self_routing


class SelfRouting(MatrixRouting):
    """A parent's activation is the share of the children's activation that reaches it, so they sum to 1."""

    # The router starts at zero and must grow to whole logits, a thousand times the size of the vote matrices.
    rate_scales = {"router": 50.0}

    def __init__(self, layer: RoutingLayer, options: Options) -> None:
        super().__init__(layer, options)
        self.router = nn.Parameter(torch.zeros(layer.children, layer.parents, layer.child_size))
        self.router_bias = nn.Parameter(torch.zeros(layer.children, layer.parents))

    def forward(self, children: Capsules) -> Capsules:
        poses, weight = self.operands(children)
        activations = _lengths(children.poses) if children.activations is None else widened(children.activations)
        return Capsules(*self_routing(poses, activations, weight, self.router.to(poses.dtype), self.router_bias))


def _lengths(poses: Tensor) -> Tensor:
    """`norm` along the last axis, which on a CPU is ten times slower when the children are adjacent in memory."""
    columns = widened(poses.transpose(1, 2))
    squares = SumOfProducts.apply(columns, columns, (len(poses), 1, poses.shape[1])).squeeze(1)
    is_zero = squares == 0  # where the root's slope is infinite
    return squares.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0)
