"""The `self` rule, as a module."""

import torch
from torch import nn

from robcaps_capsules.dtypes import widened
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
        activations = widened(children.presence())
        return Capsules(*self_routing(poses, activations, weight, self.router.to(poses.dtype), self.router_bias))
