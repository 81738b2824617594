"""The contract by which `robcaps doctor` checks a fused kernel."""

import importlib.util
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from robcaps_core.errors import PluginError
from robcaps_core.kernel_dispatch import kernels_for, kernels_on_cpu, obstacle


@dataclass(frozen=True)
class Availability:
    """What a kernel does on one device."""

    in_use: bool  # searches and training launch it
    checkable: bool  # it can be launched, if only in an interpreter
    note: str = ""  # why it is not in use, or what a check there cannot show


class Kernel(ABC):
    """A fused kernel beside the PyTorch path that it stands in for."""

    dtypes: Sequence[torch.dtype] = (torch.float32, torch.bfloat16)

    def __init__(self, options: Any = None) -> None:
        self.options = options

    @abstractmethod
    def availability(self, device: torch.device) -> Availability: ...

    @abstractmethod
    def cases(self, dtype: torch.dtype) -> Iterable[Sequence[Tensor]]:
        """Inputs on the CPU, from torch's global generator. Gradients are checked for those that require one."""

    @abstractmethod
    def fused(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        """The kernel's result. Where it cannot be launched, this raises and does not fall back."""

    @abstractmethod
    def plain(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        """The PyTorch path's result, for float64 inputs on the CPU."""


class TritonKernel(Kernel):
    """A subclass names its `module` of kernels, and defines `cases` and `plain`, the step that dispatches to them."""

    module: str

    def availability(self, device: torch.device) -> Availability:
        reason = obstacle(device)
        interprets = os.environ.get("TRITON_INTERPRET") == "1" and importlib.util.find_spec("triton") is not None
        if interprets and (reason is None or device.type == "cpu"):
            return Availability(reason is None, True, "Triton is set to interpret, so no compiled code was checked.")
        return Availability(reason is None, reason is None, reason or "")

    def fused(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        with kernels_on_cpu():
            if kernels_for(self.module, *inputs) is None:
                raise PluginError(f"{self.module} does not take the inputs of its own check.")
            return self.plain(*inputs)
