"""Forms of ReLU and pooling that give a CPU the same values sooner."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_RECTIFIERS = (functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_)
_SMALL_MAP = 2**13


def _pooled(features: Tensor, *settings: Any, **named: Any) -> Tensor:
    """Torch's own pooling also finds where each maximum lies, and takes several times as long."""
    if not _is_plain_halving(features, *settings, **named):
        return functional.max_pool2d(features, *settings, **named)
    rows = torch.maximum(features[..., ::2, :], features[..., 1::2, :])
    return torch.maximum(rows[..., ::2], rows[..., 1::2])


def _is_plain_halving(
    features: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, **flags: bool
) -> bool:
    """For `max_pool2d`'s arguments: whether it takes 2×2 blocks of a large map that needs no gradient."""
    is_plain = kernel_size in (2, (2, 2)) and stride in (None, 2, (2, 2)) and (padding, dilation) == (0, 1)
    is_even = not features.shape[-1] % 2 and not features.shape[-2] % 2
    return (
        is_plain
        and is_even
        and not any(flags.values())
        and not features.requires_grad
        and features.numel() > _SMALL_MAP
    )


def _rectified(rectifier: Callable[..., Tensor], *given: Any, **named: Any) -> Tensor:
    """Pooling hands back a channels-first gradient, which a skip carries on down. Mixed layouts are 30 times slower."""
    features = rectifier(*given, **named)
    if features.requires_grad and features.dim() == 4 and features.stride(1) == 1 and features.numel() > _SMALL_MAP:
        features.register_hook(_channels_last)
    return features


def _channels_last(gradient: Tensor | None) -> Tensor | None:
    return gradient if gradient is None else gradient.contiguous(memory_format=torch.channels_last)


FASTER_FORMS: dict[Callable[..., Any], Callable[..., Tensor]] = {
    functional.max_pool2d: _pooled,
    **{rectifier: functools.partial(_rectified, rectifier) for rectifier in _RECTIFIERS},
}
