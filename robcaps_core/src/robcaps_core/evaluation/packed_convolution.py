"""A frozen convolution on a CPU, whose weight is put into oneDNN's layout once.

`conv2d` does so on every call, forward and backward. For a large weight and a few images that is most of its time.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from robcaps_core.precision import bfloat16_is_faster, is_frozen

_FEWEST_WEIGHTS = 2**17
_NO_ACTIVATION: tuple[Any, ...] = ("none", [], "")


def is_worth_packing(dtype: torch.dtype, inputs: Tensor, weight: Tensor, *settings: Any) -> bool:
    """For `conv2d`'s arguments, all of them and in order, as `nn.Conv2d` passes them."""
    if weight.numel() < _FEWEST_WEIGHTS or len(settings) != 5 or inputs.dim() != 4 or not inputs.is_cpu:
        return False
    bias, _, padding, _, groups = settings
    plain = groups == 1 and not isinstance(padding, str) and weight.dtype == torch.float32
    return plain and is_frozen(weight) and is_frozen(bias) and _has_operators(dtype)


@functools.cache
def _has_operators(dtype: torch.dtype) -> bool:
    """They are oneDNN's for x86, and do not emulate bfloat16."""
    if dtype == torch.bfloat16:
        return bfloat16_is_faster(torch.device("cpu"))
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class PackedConvolution:
    def __init__(
        self, dtype: torch.dtype, shape: Sequence[int], weight: Tensor, bias: Tensor | None, *geometry: Any
    ) -> None:
        stride, padding, dilation = (torch.tensor(item).expand(2).tolist() for item in geometry[:3])
        # The rows and columns that a stride leaves unread. The transposed convolution must add them back.
        spans = zip(shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
        unread = [(side + 2 * pad - gap * (kernel - 1) - 1) % step for side, kernel, step, pad, gap in spans]
        self._sources, self._dtype = (weight, bias), dtype  # held, as their ids name this object
        self._geometry, self._transposed_geometry = (
            (padding, stride, dilation, 1),
            (padding, unread, stride, dilation, 1),
        )
        self._bias = None if bias is None else bias.to(dtype)
        self._packed = torch.ops.mkldnn._reorder_convolution_weight(self._weight(), *self._geometry, shape)
        self._transposed: Tensor | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        return _Differentiable.apply(inputs.to(self._dtype, memory_format=torch.channels_last), self)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise(
            inputs, self._packed, self._bias, *self._geometry, *_NO_ACTIVATION
        )

    def backward(self, gradient: Tensor) -> Tensor:
        operators, geometry = torch.ops.mkldnn, self._transposed_geometry
        if self._transposed is None:
            self._transposed = operators._reorder_convolution_transpose_weight(
                self._weight(), *geometry, gradient.shape
            )
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        return operators._convolution_transpose_pointwise(gradient, self._transposed, None, *geometry, *_NO_ACTIVATION)

    def _weight(self) -> Tensor:
        return self._sources[0].detach().to(self._dtype)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: PackedConvolution) -> Tensor:
        ctx.layer = layer
        return layer.forward(inputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.backward(gradient), None
