"""The inputs on which `robcaps doctor` checks the kernels of FM agreement."""

from collections.abc import Iterator

import torch
from torch import Tensor

from robcaps_capsules.checks import normal
from robcaps_core.interfaces.kernel import TritonKernel
from robcaps_routing_fm.pairwise import pairwise_agreement


class PairwiseKernel(TritonKernel):
    module = "robcaps_routing_fm.pairwise_triton"
    dtypes = (torch.float32,)  # The rule never lowers its votes.

    def cases(self, dtype: torch.dtype) -> Iterator[list[Tensor]]:
        for children, size, parents in ((64, 16, 32), (13, 9, 43)):
            yield [normal(children, 2, size, parents, dtype=dtype)]

    def plain(self, *inputs: Tensor) -> Tensor:
        return pairwise_agreement(*inputs)
