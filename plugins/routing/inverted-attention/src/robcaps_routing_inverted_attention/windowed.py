"""The `inverted-attention` rule between two capsule maps."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from robcaps_capsules.dtypes import widened, working_dtype
from robcaps_core import RoutingLayer
from robcaps_routing_inverted_attention import InvertedAttentionOptions
from robcaps_routing_inverted_attention.rule import InvertedAttention

WINDOW = 3


class WindowedAttention(InvertedAttention):
    """The dense rule within each unpadded window of a map (N, H, W, types, side²). `layer` counts types.

    A window's children are ordered by type, row and column.
    """

    def __init__(self, layer: RoutingLayer, options: InvertedAttentionOptions, stride: int) -> None:
        super().__init__(replace(layer, children=layer.children * WINDOW**2), options)
        self.stride = stride

    def kernel(self) -> Tensor:
        """The convolution that sums the votes of one row of the poses, from (side, types) to (parents, side)."""
        return self.weight.view(self.layer.parents * self.side, -1, WINDOW, WINDOW)

    def start(self, children: Tensor) -> Tensor:
        # With equal couplings the sums are one convolution, and no window is copied.
        rows = children.unflatten(-1, (self.side, self.side)).permute(0, 4, 1, 2, 5, 3)
        rows = rows.to(working_dtype(self.weight), memory_format=torch.contiguous_format, copy=True)
        sums = functional.conv2d(rows.flatten(4).flatten(0, 1).permute(0, 3, 1, 2), self.kernel(), stride=self.stride)
        poses = self._as_poses(sums.permute(0, 2, 3, 1).unflatten(-1, (-1, self.side)))
        return self.norm(widened(poses) / self.layer.parents)

    def update(self, children: Tensor, parents: Tensor) -> Tensor:
        windows = children.unfold(1, WINDOW, self.stride).unfold(2, WINDOW, self.stride).movedim(4, -1)
        return super().update(windows.flatten(0, 2), parents.flatten(0, 2)).reshape(parents.shape)
