"""The `dynamic`, `3d` and `none` rules, as modules."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from robcaps_capsules.dtypes import working_dtype
from robcaps_capsules.squash import capsules_of
from robcaps_capsules.votes import MatrixRouting
from robcaps_core import Capsules, Options, RoutingLayer
from robcaps_routing_dynamic import AgreementOptions
from robcaps_routing_dynamic.operators import dynamic_routing, grid_routing


class DynamicRouting(MatrixRouting):
    joint = False

    def __init__(self, layer: RoutingLayer, options: AgreementOptions) -> None:
        super().__init__(layer, options)
        self.bias = nn.Parameter(torch.zeros(layer.parents, layer.parent_size)) if layer.bias else None

    def forward(self, children: Capsules) -> Capsules:
        return Capsules(dynamic_routing(*self.operands(children), self.bias, self.options.iterations))

    def on_grid(self, layer: RoutingLayer) -> nn.Module:
        return GridRouting(layer, self.options.iterations, joint=self.joint)


class JointRouting(DynamicRouting):
    """With one position the joint softmax is the usual one, so only the grid form differs."""

    joint = True


class UniformRouting(JointRouting):
    def __init__(self, layer: RoutingLayer, options: Options) -> None:
        super().__init__(layer, AgreementOptions(iterations=1))


class GridRouting(nn.Module):
    """DeepCaps' 3D routing. Its 3D convolution is one 3×3 convolution that every child type shares.

    `weight` is (parents, parent_size, 3 × 3 × child_size).
    """

    def __init__(self, layer: RoutingLayer, iterations: int = 3, *, joint: bool = True) -> None:
        super().__init__()
        self.child_size, self.iterations, self.joint = layer.child_size, iterations, joint
        features = 9 * layer.child_size
        self.weight = nn.Parameter(torch.randn(layer.parents, layer.parent_size, features) * math.sqrt(2 / features))
        self.bias = nn.Parameter(torch.full((layer.parents, layer.parent_size), 0.1))

    def forward(self, features: Tensor) -> Tensor:
        dtype = working_dtype(self.weight)
        parents = grid_routing(
            self._patches(features.to(dtype)), self.weight.to(dtype), self.bias, self.iterations, self.joint
        )
        return parents.transpose(2, 3).flatten(2).unflatten(1, features.shape[2:]).permute(0, 3, 1, 2).to(dtype)

    def _patches(self, features: Tensor) -> Tensor:
        """Each child's 3×3 neighbourhood at each position: (N, positions, children, 3 × 3 × child_size)."""
        height, width = features.shape[2:]
        padded = functional.pad(capsules_of(features, self.child_size), (0, 0, 0, 0, 1, 1, 1, 1))
        shifted = [padded[:, row : row + height, column : column + width] for row in range(3) for column in range(3)]
        return torch.cat(shifted, 3).flatten(1, 2).transpose(2, 3)
