"""The inputs on which `robcaps doctor` checks the kernels of dynamic routing."""

from collections.abc import Iterator

import torch
from torch import Tensor

from robcaps_capsules.checks import normal
from robcaps_core.interfaces.kernel import TritonKernel
from robcaps_routing_dynamic.dense import coupled_poses
from robcaps_routing_dynamic.grid import pooled_patches


class DenseKernel(TritonKernel):
    module = "robcaps_routing_dynamic.dense_triton"

    def cases(self, dtype: torch.dtype) -> Iterator[list[Tensor]]:
        for parents, children in ((10, 131), (100, 37)):
            yield [normal(parents, 2, 8, children, dtype=dtype, deviation=0.5), normal(2, 8, children, dtype=dtype)]

    def plain(self, *inputs: Tensor) -> Tensor:
        return coupled_poses(*inputs)


class GridKernel(TritonKernel):
    module = "robcaps_routing_dynamic.grid_triton"

    def cases(self, dtype: torch.dtype) -> Iterator[list[Tensor]]:
        for positions, parents, children, features in ((4, 32, 32, 72), (1, 5, 17, 27)):
            expected = normal(2, positions, parents, features, dtype=dtype, deviation=0.2)
            yield [expected, normal(2, positions, children, features, dtype=dtype)]

    def plain(self, *inputs: Tensor) -> Tensor:
        return pooled_patches(*inputs)
