"""The inputs on which `robcaps doctor` checks the kernels of self-routing."""

from collections.abc import Iterator

import torch
from torch import Tensor

from robcaps_capsules.checks import normal
from robcaps_core.interfaces.kernel import TritonKernel
from robcaps_routing_self.routing import routed_poses


class SelfKernel(TritonKernel):
    module = "robcaps_routing_self.routing_triton"

    def cases(self, dtype: torch.dtype) -> Iterator[list[Tensor]]:
        # A frozen router, as in an attack, has a backward kernel of its own.
        for parents, children, trains in ((10, 131, False), (43, 37, True)):
            yield [
                normal(2, 8, children, dtype=dtype),
                torch.rand(2, children, requires_grad=True),
                normal(children, parents, 8, dtype=dtype, deviation=0.5).requires_grad_(trains),
                torch.randn(children, parents, requires_grad=trains),
            ]

    def plain(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        return routed_poses(*inputs)
