"""The inputs on which `robcaps doctor` checks the kernels of inverted attention."""

from collections.abc import Iterator

import torch
from torch import Tensor

from robcaps_capsules.checks import normal
from robcaps_core.interfaces.kernel import TritonKernel
from robcaps_routing_inverted_attention.attention import attending_rows


class AttentionKernel(TritonKernel):
    module = "robcaps_routing_inverted_attention.attention_triton"

    def cases(self, dtype: torch.dtype) -> Iterator[list[Tensor]]:
        for parents, side, children in ((10, 4, 131), (32, 6, 27)):
            yield [normal(parents, 2, side**2, children, dtype=dtype), normal(2 * side, side, children, dtype=dtype)]

    def plain(self, *inputs: Tensor) -> Tensor:
        return attending_rows(*inputs)
