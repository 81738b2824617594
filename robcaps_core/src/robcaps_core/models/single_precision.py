"""Running a module in float32 although its forward pass casts to half or double precision."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CASTS = (Tensor.half, Tensor.bfloat16, Tensor.double)
_OTHER_PRECISIONS = (torch.float16, torch.bfloat16, torch.float64)


class SinglePrecision(TorchFunctionMode):
    """Casts go to float32 instead, and tensors that are neither parameters nor buffers follow."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        func = Tensor.float if func in _CASTS else func
        return func(*map(_single, args), **{name: _single(value) for name, value in (kwargs or {}).items()})


def _single(value: object) -> Any:
    if isinstance(value, torch.dtype) and value in _OTHER_PRECISIONS:
        return torch.float32
    return value.float() if isinstance(value, Tensor) and value.dtype in _OTHER_PRECISIONS else value
