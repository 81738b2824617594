"""The rule. Tensors are (N, children, parents, parent_size), with an axis of 1 where they do not vary."""

import math

import robcaps
import torch
from torch import nn
from torch.nn import functional

from robcaps_em_routing import EmOptions

_TINY = 1e-8  # keeps the means defined when every child is silent


class EmRouting(robcaps.Routing):
    """A parent's pose is the mean of the votes that it explains, and it is active when they lie close together.

    It has no `mean_votes`: a score measures the votes' spread and not their mean, so vote attacks would be misled.
    """

    # The costs are multiplied by a small λ, so they must move further than the matrices.
    rate_scales = {"activation_cost": 10.0, "description_cost": 10.0}

    def __init__(self, layer: robcaps.RoutingLayer, options: EmOptions) -> None:
        super().__init__(layer, options)
        shape = (layer.children, layer.parents, layer.parent_size, layer.child_size)
        # Votes start within the floor of each other, and costs just below zero, so that a parent gains by each child
        # that it explains. With wide votes or positive costs, training stalls.
        self.weight = nn.Parameter(torch.randn(shape) * 2 * math.sqrt(options.variance_floor / layer.child_size))
        self.activation_cost = nn.Parameter(torch.zeros(layer.parents, 1))  # β_a
        start = -math.log(1.5 * options.variance_floor) / 2
        self.description_cost = nn.Parameter(torch.full((layer.parents, 1), start))  # β_u
        self.sharpness = 10 / layer.children if options.sharpness is None else options.sharpness

    def forward(self, children: robcaps.Capsules) -> robcaps.Capsules:
        # Variances and their logarithms do not survive bfloat16.
        votes = torch.einsum("ijpc,nic->nijp", self.weight, children.poses.to(self.weight)).to(self.weight)
        activations = children.presence().to(votes)[:, :, None, None]
        shares = votes.new_full((), 1 / self.layer.parents)
        for iteration in range(1, self.options.iterations + 1):
            weights = shares * activations
            mass = weights.sum(1, keepdim=True)
            weights = weights / (mass + _TINY)
            means = (weights * votes).sum(1, keepdim=True)
            squares = (votes - means).square()
            variances = (weights * squares).sum(1, keepdim=True) + self.options.variance_floor
            cost = (self.description_cost + variances.log() / 2).sum(3, keepdim=True) * mass
            logits = self.sharpness * (1 - 0.95**iteration) * (self.activation_cost - cost)
            if iteration < self.options.iterations:
                # The Gaussian's constant is the same for every parent, so the softmax drops it.
                log_density = -(squares / variances + variances.log()).sum(3, keepdim=True) / 2
                shares = (functional.logsigmoid(logits) + log_density).softmax(2)
        return robcaps.Capsules(means[:, 0], logits.sigmoid()[:, 0, :, 0])
