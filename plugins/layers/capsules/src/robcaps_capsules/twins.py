"""Making a frozen module's faster twin."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)


def twin_of(module: M, **replaced: Any) -> M:
    """A copy that shares every tensor and submodule, except for the replaced attributes."""
    twin = copy.copy(module)
    twin._parameters, twin._buffers, twin._modules = (
        dict(module._parameters),
        dict(module._buffers),
        dict(module._modules),
    )
    for name, value in replaced.items():
        setattr(twin, name, value)
    return twin


def frozen(weight: Tensor) -> nn.Parameter:
    """A derived weight as a parameter, which a search packs only once."""
    layout = torch.channels_last if weight.dim() == 4 else torch.contiguous_format
    return nn.Parameter(weight.detach().contiguous(memory_format=layout), requires_grad=False)
