"""The inputs on which `robcaps doctor` checks squash."""

from collections.abc import Iterator

import torch
from torch import Tensor

from robcaps_capsules import squash
from robcaps_core.interfaces.kernel import TritonKernel


def normal(*shape: int, dtype: torch.dtype, deviation: float = 1.0) -> Tensor:
    """A random input whose gradient is to be checked."""
    return (torch.randn(shape) * deviation).to(dtype).requires_grad_()


class SquashKernel(TritonKernel):
    module = squash.KERNELS

    def cases(self, dtype: torch.dtype) -> Iterator[list[Tensor]]:
        yield [normal(3, 43, 17, 1, dtype=dtype, deviation=0.3)]
        yield [normal(3, 7, 4, 32, dtype=dtype), normal(3, 7, 4, 32, dtype=dtype)]

    def plain(self, *inputs: Tensor) -> Tensor:
        capsules, *residual = inputs
        return torch.ops.robcaps.squash(capsules, residual[0] if residual else None)
