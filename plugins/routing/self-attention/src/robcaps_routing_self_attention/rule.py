"""The `self-attention` rule, as a module. It never stores the votes or their Gram matrix."""

import math

import torch
from torch import nn

from robcaps_capsules.dtypes import widened
from robcaps_capsules.votes import MatrixRouting, agreement_with, summed_votes, weighted_votes
from robcaps_core import Capsules, Options, RoutingLayer
from robcaps_routing_self_attention.squash import exponential_squash


class SelfAttention(MatrixRouting):
    def __init__(self, layer: RoutingLayer, options: Options) -> None:
        super().__init__(layer, options)
        # He's scale as Keras computes it for these matrices.
        nn.init.normal_(self.weight, std=math.sqrt(2 / (layer.child_size * layer.children * layer.parents)))
        self.priors = nn.Parameter(torch.zeros(layer.parents, 1, layer.children))
        self.bias = nn.Parameter(torch.zeros(layer.parents, layer.parent_size)) if layer.bias else None

    def forward(self, children: Capsules) -> Capsules:
        poses, weight = self.operands(children)
        # Σ_k û_ij · û_kj = u_i · W_ijᵀ (Σ_k û_kj)
        totals = summed_votes(poses, weight) / math.sqrt(self.layer.parent_size)
        logits = agreement_with(totals, poses, weight)
        sums = weighted_votes(widened(logits).softmax(0) + self.priors, poses, weight)
        return Capsules(exponential_squash(sums if self.bias is None else sums + self.bias))
