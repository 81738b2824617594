"""The `fm` rule, as a module."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from robcaps_capsules.dtypes import widened
from robcaps_capsules.matrices import pose_side
from robcaps_core import Capsules, Options, Routing, RoutingLayer
from robcaps_routing_fm.pairwise import pairwise_agreement, unit_votes


class FmAgreement(Routing):
    """Poses are square matrices, and votes are P_i W_ij. Activations are logits, from -1 to children - 1.

    Each vote is scaled to unit length, so the votes must be stored. `weight` is (children, side, side × parents).
    """

    def __init__(self, layer: RoutingLayer, options: Options) -> None:
        super().__init__(layer, options)
        self.side = pose_side(layer, "fm", "fmcaps")
        deviation = math.sqrt(1 / (self.side * layer.children * layer.parents))
        self.weight = nn.Parameter(torch.randn(layer.children, self.side, self.side * layer.parents) * deviation)
        self.norm = nn.BatchNorm1d(layer.parent_size)

    def forward(self, children: Capsules) -> Capsules:
        parents = pairwise_agreement(self._votes(children.poses))
        return Capsules(parents.transpose(1, 2), parents.sum(1))

    def mean_votes(self, children: Capsules) -> Tensor:
        return unit_votes(self._votes(children.poses)).mean(0).transpose(1, 2)

    def _votes(self, poses: Tensor) -> Tensor:
        """(children, N, side², parents). With the parents last, every reduction runs along whole rows."""
        rows = widened(poses).transpose(0, 1).reshape(self.layer.children, -1, self.side)
        # The product is bound by memory and feeds a norm, so bfloat16 would only add casts.
        with torch.autocast(poses.device.type, enabled=False):
            votes = (rows @ self.weight).view(-1, self.layer.parent_size, self.layer.parents)
        return self._normalised(votes).unflatten(0, (self.layer.children, -1))

    def _normalised(self, votes: Tensor) -> Tensor:
        norm: Any = self.norm
        if norm.training:
            return norm(votes)
        # Batch norm's own backward pass is slow on rows this short.
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias - norm.running_mean * scale
        scale, shift = (item[:, None].expand(votes.shape[1:]).contiguous() for item in (scale, shift))
        return torch.addcmul(shift, votes, scale)
