"""The `fm` rule, as a module."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from robcaps_capsules.dtypes import widened
from robcaps_capsules.matrices import pose_side
from robcaps_capsules.twins import twin_of
from robcaps_core import Capsules, Options, Routing, RoutingLayer
from robcaps_routing_fm.pairwise import pairwise_agreement, unit_votes


class FmAgreement(Routing):
    """Poses are square matrices, and votes are P_i W_ij. Activations are logits, from -1 to children - 1.

    Each vote is scaled to unit length, so the votes must be stored. `weight` is (children, side, side × parents).
    """

    affine_map: Tensor | None  # a search twin's votes and norm, as (children, side² + 1, side² × parents)

    def __init__(self, layer: RoutingLayer, options: Options) -> None:
        super().__init__(layer, options)
        self.side = pose_side(layer, "fm", "fmcaps")
        deviation = math.sqrt(1 / (self.side * layer.children * layer.parents))
        self.weight = nn.Parameter(torch.randn(layer.children, self.side, self.side * layer.parents) * deviation)
        self.norm = nn.BatchNorm1d(layer.parent_size)
        self.register_buffer("affine_map", None, persistent=False)

    def forward(self, children: Capsules) -> Capsules:
        parents = pairwise_agreement(self._votes(children.poses))
        return Capsules(parents.transpose(1, 2), parents.sum(1))

    def mean_votes(self, children: Capsules) -> Tensor:
        return unit_votes(self._votes(children.poses)).mean(0).transpose(1, 2)

    def for_search(self) -> "FmAgreement":
        """A frozen twin that writes its votes once. They are affine in a pose, so a basis and zero give their map."""
        size = self.layer.child_size
        basis = torch.eye(size + 1, size).to(self.weight)[:, None].expand(-1, self.layer.children, -1)
        with torch.no_grad():
            votes = twin_of(self, norm=twin_of(self.norm, training=False))._votes(basis).flatten(2)
            return twin_of(self, affine_map=torch.cat([votes[:, :-1] - votes[:, -1:], votes[:, -1:]], 1))

    def _votes(self, poses: Tensor) -> Tensor:
        """(children, N, side², parents). With the parents last, every reduction runs along whole rows."""
        poses, shape = widened(poses).transpose(0, 1), (self.layer.parent_size, self.layer.parents)
        # The product is bound by memory and feeds a norm, so bfloat16 would only add casts.
        with torch.autocast(poses.device.type, enabled=False):
            if self.affine_map is not None:
                return (functional.pad(poses, (0, 1), value=1.0) @ self.affine_map).unflatten(2, shape)
            votes = (poses.reshape(len(poses), -1, self.side) @ self.weight).view(-1, *shape)
        return self._normalised(votes).unflatten(0, (len(poses), -1))

    def _normalised(self, votes: Tensor) -> Tensor:
        norm: Any = self.norm
        if norm.training:
            return norm(votes)
        # Batch norm's own backward pass is slow on rows this short.
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias - norm.running_mean * scale
        scale, shift = (item[:, None].expand(votes.shape[1:]).contiguous() for item in (scale, shift))
        return torch.addcmul(shift, votes, scale)
