"""Fast arithmetic for searching and training, and exact arithmetic for verdicts."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robcaps_core.cpu_layers import FASTER_FORMS
from robcaps_core.image_convolution import float32_convolution, image_convolution

_kernels_allowed: ContextVar[bool] = ContextVar("kernels_allowed", default=True)

# Below these weight counts a layer is bound by memory, and the casts cost more than they save.
_WORTH_LOWERING: dict[Callable[..., Any], int] = {functional.conv2d: 2**11, functional.linear: 2**17}


def kernels_allowed() -> bool:
    """False while a verdict is given: an operator with a fused kernel must then take its PyTorch path."""
    return _kernels_allowed.get()


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """Make float32 mean float32. TF32, a GPU's default for convolutions, rounds a pixel to 1/2048."""
    backends: Any = torch.backends
    on_gpu, on_cpu = (backends.cuda.matmul, backends.cudnn.conv), (backends.mkldnn.matmul, backends.mkldnn.conv)
    with ExitStack() as undo:
        for switch in on_gpu if device.type == "cuda" else on_cpu:
            undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            switch.fp32_precision = "ieee"
        yield


@contextmanager
def exact(device: torch.device) -> Iterator[None]:
    """Plain float32: no autocast, no TF32 and no fused kernels."""
    token = _kernels_allowed.set(False)
    try:
        with without_tf32(device), torch.autocast(device.type, enabled=False):
            yield
    finally:
        _kernels_allowed.reset(token)


@functools.cache
def bfloat16_is_faster(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def is_frozen(tensor: Tensor | None) -> bool:
    """Whether it is sure to hold the same values on the next pass, as only a parameter is."""
    return tensor is None or (isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad)


class MixedPrecision(TorchFunctionMode):
    """Runs a model's heavy layers in bfloat16 if it `lowers`, and its first and light layers in float32.

    bfloat16 rounds a bright pixel to 1/256, as much as a whole budget, so the first layer never uses it.
    Frozen weights are cast once and kept for as long as this object lives.
    """

    def __init__(self, device: torch.device, *, channels_last: bool = True, lowers: bool = True) -> None:
        super().__init__()
        self._device_type, self._channels_last, self._lowers = device.type, channels_last, lowers
        self._frozen: dict[tuple[int, torch.dtype], tuple[Tensor, Tensor]] = {}
        self._first_layer_ran = False
        self.lowered_any = False

    @contextmanager
    def forward_pass(self) -> Iterator[None]:
        self._first_layer_ran = False
        with torch.autocast(self._device_type, torch.bfloat16, self._lowers), self:
            yield

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in FASTER_FORMS and self._device_type == "cpu":
            return FASTER_FORMS[func](*args, **kwargs)
        if func not in _WORTH_LOWERING or len(args) < 2:
            return func(*args, **kwargs)
        inputs, weight, *rest = args
        reads_image = func is functional.conv2d and not kwargs and not self._first_layer_ran
        if not torch.is_autocast_enabled(self._device_type):
            self._first_layer_ran |= not self._lowers
            return self._layer(float32_convolution if reads_image else func, weight.dtype, args, kwargs)
        if self._first_layer_ran and weight.numel() >= _WORTH_LOWERING[func]:
            self.lowered_any = True
            return self._layer(func, torch.bfloat16, args, kwargs)
        self._first_layer_ran = True
        with torch.autocast(self._device_type, enabled=False):
            layer = image_convolution if reads_image else func
            return self._layer(layer, weight.dtype, (inputs.to(weight.dtype), weight, *rest), kwargs)

    def _layer(
        self, func: Callable[..., Any], dtype: torch.dtype, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Tensor:
        inputs, weight, *rest = args
        if not is_frozen(weight):
            return func(inputs, self._laid_out(weight, dtype), *rest, **kwargs)
        if (key := (id(weight), dtype)) not in self._frozen:
            self._frozen[key] = (weight, self._laid_out(weight, dtype))
        return func(inputs, self._frozen[key][1], *rest, **kwargs)

    def _laid_out(self, weight: Tensor, dtype: torch.dtype) -> Tensor:
        if self._channels_last and weight.dim() == 4:
            return weight.to(dtype, memory_format=torch.channels_last)
        return weight.to(dtype)
