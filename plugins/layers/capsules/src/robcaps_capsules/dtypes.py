"""Which precision a capsule layer works in."""

import torch
from torch import Tensor


def working_dtype(weight: Tensor) -> torch.dtype:
    """Autocast's type while it is on, and otherwise the weight's own."""
    kind = weight.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype


def widened(tensor: Tensor) -> Tensor:
    """At least float32, for norms and scores."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
