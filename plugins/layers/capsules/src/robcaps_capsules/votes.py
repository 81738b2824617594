"""A routed layer with one matrix for each child and parent, whose votes are never stored."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from robcaps_capsules import blocks
from robcaps_capsules.dtypes import widened, working_dtype
from robcaps_capsules.fusion import stand_in
from robcaps_capsules.products import SumOfProducts
from robcaps_capsules.twins import twin_of
from robcaps_core import Capsules, Routing, RoutingLayer


class MatrixRouting(Routing):
    """Base of rules whose votes are û_ij = W_ij u_i.

    `weight` is (parents, parent_size, child_size × children), so any weighted sum of votes is one matrix product.
    """

    casts: dict[torch.dtype, Tensor] | None = None  # of the weight, which only a search twin keeps

    def __init__(self, layer: RoutingLayer, options: Any) -> None:
        super().__init__(layer, options)
        # Glorot's scale as Keras computes it for these matrices. A larger one saturates every length at the start.
        deviation = math.sqrt(2 / ((layer.child_size + layer.parent_size) * layer.parents * layer.children))
        shape = (layer.parents, layer.parent_size, layer.child_size * layer.children)
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-math.sqrt(3) * deviation, math.sqrt(3) * deviation))

    def operands(self, children: Capsules) -> tuple[Tensor, Tensor]:
        """The poses as (N, child_size, children) and the weight, both in the working precision."""
        dtype = working_dtype(self.weight)
        casts = {} if self.casts is None or self.weight.requires_grad else self.casts
        if dtype not in casts:
            casts[dtype] = self.weight.to(dtype)
        return children.poses.transpose(1, 2).to(dtype).contiguous(), casts[dtype]

    def for_search(self) -> "MatrixRouting":
        """A twin that casts its frozen weight once."""
        return twin_of(self, casts={})

    def mean_votes(self, children: Capsules) -> Tensor:
        return summed_votes(*self.operands(children)) / self.layer.children


def summed_votes(poses: Tensor, weight: Tensor) -> Tensor:
    """Σ_i û_ij, as (N, parents, parent_size)."""
    return widened(poses.flatten(1) @ weight.flatten(0, 1).T).unflatten(1, weight.shape[:2])


def weighted_votes(couplings: Tensor, poses: Tensor, weight: Tensor) -> Tensor:
    """Σ_i c_ij û_ij = W_j (c_j ⊙ u), as (N, parents, parent_size). `couplings` is (parents, N, children)."""
    inputs = couplings.to(poses.dtype), poses, weight
    sums = stand_in(blocks.WeightedVotes, _weighted, *inputs) if blocks.pay(poses, weight) else _weighted(*inputs)
    return widened(sums).transpose(0, 1)


def _weighted(couplings: Tensor, poses: Tensor, weight: Tensor) -> Tensor:
    return scale_poses(couplings, poses).flatten(2) @ weight.transpose(1, 2)


def agreement_with(parents: Tensor, poses: Tensor, weight: Tensor) -> Tensor:
    """û_ij · v_j, as (parents, N, children). `parents` is (N, parents, parent_size)."""
    inputs = parents.transpose(0, 1).to(weight.dtype).contiguous(), poses, weight
    return stand_in(blocks.Agreement, _agreement, *inputs) if blocks.pay(poses, weight) else _agreement(*inputs)


def _agreement(parents: Tensor, poses: Tensor, weight: Tensor) -> Tensor:
    return agreement(expected_poses(parents.transpose(0, 1), poses, weight), poses)


def scale_poses(couplings: Tensor, poses: Tensor) -> Tensor:
    """c_ij u_i, as (parents, N, child_size, children)."""
    return SumOfProducts.apply(couplings.to(poses.dtype)[:, :, None], poses[None], (len(couplings), *poses.shape))


def scaled_votes(scaled: Tensor, weight: Tensor) -> Tensor:
    """`weighted_votes`, from poses that are already scaled."""
    return widened(scaled.flatten(2) @ weight.transpose(1, 2)).transpose(0, 1)


def expected_poses(parents: Tensor, poses: Tensor, weight: Tensor) -> Tensor:
    """W_ijᵀ v_j: what each parent expects of each child, as (parents, N, child_size, children)."""
    return (parents.transpose(0, 1).to(weight.dtype) @ weight).unflatten(2, poses.shape[1:])


def agreement(expected: Tensor, poses: Tensor) -> Tensor:
    """û_ij · v_j = u_i · (W_ijᵀ v_j), as (parents, N, children)."""
    parents, count, _, children = expected.shape
    return SumOfProducts.apply(expected, poses[None], (parents, count, 1, children)).squeeze(2)
