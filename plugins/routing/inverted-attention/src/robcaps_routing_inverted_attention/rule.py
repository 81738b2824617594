"""The `inverted-attention` rule between two lists of capsules."""

import math

import torch
from torch import Tensor, nn

from robcaps_capsules import blocks
from robcaps_capsules.dtypes import widened, working_dtype
from robcaps_capsules.matrices import pose_side
from robcaps_capsules.votes import agreement_with, scaled_votes, summed_votes, weighted_votes
from robcaps_core import Capsules, Routing, RoutingLayer
from robcaps_routing_inverted_attention import InvertedAttentionOptions
from robcaps_routing_inverted_attention.attention import attending_rows, row_couplings


class InvertedAttention(Routing):
    """Poses are square matrices, and votes are P_i W_ij. Parents all have one length, so a model must read them out.

    W_ij acts on each row of P_i alike. With the rows moved into the batch it is an ordinary vote matrix, so `weight`
    is (parents, side, side × children), and sums of votes are matrix products.
    """

    def __init__(self, layer: RoutingLayer, options: InvertedAttentionOptions) -> None:
        super().__init__(layer, options)
        self.side = pose_side(layer, "inverted-attention", "yaocaps")
        deviation = math.sqrt(layer.parents / (self.side * layer.children))
        self.weight = nn.Parameter(torch.randn(layer.parents, self.side, self.side * layer.children) * deviation)
        self.norm = nn.LayerNorm(layer.parent_size)

    def forward(self, children: Capsules) -> Capsules:
        parents = self.start(children.poses)
        for _ in range(self.options.iterations - 1):
            parents = self.update(children.poses, parents)
        return Capsules(parents)

    def mean_votes(self, children: Capsules) -> Tensor:
        return self._as_poses(summed_votes(*self._operands(children.poses))) / self.layer.children

    def start(self, children: Tensor) -> Tensor:
        """The first pass, in which each child divides itself equally among the parents."""
        return self.norm(self._as_poses(summed_votes(*self._operands(children))) / self.layer.parents)

    def update(self, children: Tensor, parents: Tensor) -> Tensor:
        """A later pass, in which each child attends to the parents that agree with its votes."""
        rows, weight = self._operands(children)
        parent_rows = parents.transpose(0, 1).reshape(len(weight), -1, self.side).to(weight.dtype)
        if blocks.pay(rows, weight):
            by_row = agreement_with(parent_rows.transpose(0, 1), rows, weight)
            couplings = row_couplings(widened(by_row).unflatten(1, (-1, self.side)).sum(2), self.side)
            return self.norm(self._as_poses(weighted_votes(couplings, rows, weight)))
        expected = (parent_rows @ weight).view(len(weight), len(parents), self.side**2, self.layer.children)
        return self.norm(self._as_poses(scaled_votes(attending_rows(expected, rows), weight)))

    def _operands(self, children: Tensor) -> tuple[Tensor, Tensor]:
        """Poses (N, ..., side²) as rows (N × side, side, children), and the weight, in the working precision."""
        dtype = working_dtype(self.weight)
        rows = children.flatten(1, -2).transpose(1, 2).to(dtype).reshape(-1, self.side, self.layer.children)
        return rows.contiguous(), self.weight.to(dtype)

    def _as_poses(self, rows: Tensor) -> Tensor:
        """From (N × side, ..., parents, side) to (N, ..., parents, side²)."""
        return rows.unflatten(0, (-1, self.side)).movedim(1, -2).flatten(-2)
