"""Input normalisation, as a model's first layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from robcaps_core.errors import RobcapsError
from robcaps_core.options import parse_number

Statistics = float | str | Sequence[float] | Tensor | None


def read_statistics(given: Statistics, what: str) -> tuple[float, ...] | None:
    """Read `mean` or `std`: one number, or one for each channel."""
    if given is None:
        return None
    items = given.replace(",", " ").split() if isinstance(given, str) else _flattened(given)
    values = tuple(parse_number(item.strip("()[]") if isinstance(item, str) else item, what) for item in items)
    if not values or (what == "std" and min(values) <= 0):
        raise RobcapsError(f"{what} must be one number or one for each channel, and std above 0, not {given!r}.")
    if max(map(abs, values)) > 2:
        raise RobcapsError(f"{what} {given!r} is on the scale of 0-255, and images lie in [0, 1]. Divide it by 255.")
    return values


def _flattened(given: Any) -> list[object]:
    given = given.tolist() if hasattr(given, "tolist") else given
    return [item for part in given for item in _flattened(part)] if isinstance(given, list | tuple) else [given]


class Normalise(nn.Module):
    """(images - mean) / std. It adds nothing to the state dict, so foreign weights load; the card stores it."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.statistics = tuple(mean), tuple(std)
        self.is_identity = set(mean) == {0} and set(std) == {1}
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if not {len(self.mean), len(self.std)} <= {1, images.shape[1]}:
            raise RobcapsError(
                f"mean and std have {len(self.mean)} and {len(self.std)} values, "
                f"and the images have {images.shape[1]} channels. Give one value, or one for each channel."
            )
        return images if self.is_identity else (images - self.mean) / self.std


def normaliser_of(model: nn.Module) -> Normalise | None:
    return next((module for module in model.modules() if isinstance(module, Normalise)), None)
