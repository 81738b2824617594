"""The choice between a Triton kernel and its PyTorch formula. Triton is imported only for a GPU."""

import functools
import importlib
import importlib.util
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from robcaps_core.precision import kernels_allowed

_KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_OLDEST_CAPABILITY = (8, 0)

_kernels_on_cpu: ContextVar[bool] = ContextVar("kernels_on_cpu", default=False)


@contextmanager
def kernels_on_cpu() -> Iterator[None]:
    """Give CPU tensors to the kernels too. For checks: they run only if the process has TRITON_INTERPRET=1."""
    token = _kernels_on_cpu.set(True)
    try:
        yield
    finally:
        _kernels_on_cpu.reset(token)


def kernels_for(module: str, *tensors: Tensor) -> Any:
    """The named module of kernels if it may and can take these tensors, and otherwise None.

    Ask in the forward pass and keep the answer: CUDA's backward thread need not see the caller's context.
    """
    device = tensors[0].device
    if device.type == "cuda":
        _starting_triton()  # even for a verdict, since a search follows
    elif not _kernels_on_cpu.get():
        return None
    if not kernels_allowed():
        return None
    if not all(_in_memory(item) and item.device == device and item.dtype in _KERNEL_DTYPES for item in tensors):
        return None
    if device.type == "cuda" and obstacle(device):
        return None
    kernels = importlib.import_module(module)
    return kernels if kernels.covers(*tensors) else None


def triton_is_paid_for() -> bool:
    """For a kernel that saves less than the second that Triton takes to start."""
    return _kernels_on_cpu.get() or bool(_starting_triton.cache_info().currsize)


@functools.cache
def _starting_triton() -> Future[str]:
    """Triton hashes its own library before its first launch. A thread does that while the GPU has other work."""
    return ThreadPoolExecutor(1).submit(lambda: importlib.import_module("triton.runtime.cache").triton_key())


def plain_on_cpu(*tensors: Tensor) -> bool:
    """Whether these are real CPU tensors that no kernel is to take."""
    return not _kernels_on_cpu.get() and all(item.is_cpu and _in_memory(item) for item in tensors)


def backward_may_fuse(*gradients: Tensor) -> bool:
    """False under `create_graph=True`, since autograd cannot see inside a kernel, and for batched gradients."""
    return not torch.is_grad_enabled() and all(_in_memory(gradient) for gradient in gradients)


def _in_memory(tensor: Tensor) -> bool:
    """Whether there are values to point at. The stand-ins of `torch.compile` and `vmap` have none."""
    return type(tensor) in (Tensor, nn.Parameter) and torch._C._has_storage(tensor) and tensor.numel() > 0


@functools.cache
def obstacle(device: torch.device) -> str | None:
    """Why compiled kernels cannot run on this device, or None if they can."""
    if device.type != "cuda" or torch.version.hip:
        return "The kernels need an NVIDIA GPU."
    if torch.cuda.get_device_capability(device) < _OLDEST_CAPABILITY:
        return "The kernels need a GPU of compute capability 8.0 or later."
    if importlib.util.find_spec("triton") is None:
        return "The kernels need Triton, which is not installed."
    wait([_starting_triton()])
    try:
        # This builds Triton's driver module, which takes a C compiler and Python's headers.
        importlib.import_module("triton.runtime").driver.active.get_current_target()
    except Exception as error:
        reason = f"Triton cannot start, so everything runs in plain PyTorch: {error}"
        warnings.warn(reason, stacklevel=2)
        return reason
    return None
