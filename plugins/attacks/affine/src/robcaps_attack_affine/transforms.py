"""A transform's five parameters, and the image that they give."""

import torch
from torch import Tensor

from robcaps_attack_affine import Limits
from robcaps_core import RobcapsError
from robcaps_core.training.warping import linear_maps, move

# Degrees anticlockwise, shares of the side, and changes of scale. An image is rotated, zoomed and then shifted.
PARAMETERS = ("rotation", "shift-right", "shift-down", "zoom-x", "zoom-y")

# Only whole ticks are scored, and training draws only halfway between them, so the two share no transform.
_TICKS_PER_UNIT = (100, 10_000, 10_000, 10_000, 10_000)


class Transforms:
    """The transforms within some limits. Parameters are (N, 5), in float64."""

    def __init__(self, limits: Limits) -> None:
        self._fill = limits.fill
        self._per_unit = torch.tensor(_TICKS_PER_UNIT, dtype=torch.float64)
        largest = self._per_unit.new_tensor([limits.rotation, limits.shift, limits.shift, limits.zoom, limits.zoom])
        self._ticks = _whole(largest * self._per_unit)
        self.free = self._ticks > 0
        if not self.free.any():
            raise RobcapsError("The limits allow no transform. Raise one of rotation, shift and zoom above 0.")

    def scored(self, shares: Tensor) -> Tensor:
        """The parameters at these shares of the limits, from -1 to 1, rounded towards zero to whole ticks."""
        self._go_to(shares.device)
        return _whole(shares * self._ticks) / self._per_unit

    def unscored(self, draws: Tensor) -> Tensor:
        """For uniform draws in [0, 1), uniform parameters that `scored` cannot give, whatever its limits."""
        self._go_to(draws.device)
        return ((2 * draws * self._ticks).floor() - self._ticks + 0.5) * self.free / self._per_unit

    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        height, width = images.shape[2:]
        degrees, right, down = parameters[:, :3].unbind(1)
        maps, shifts = linear_maps(degrees, 1 + parameters[:, 3:]), torch.stack([right * width, down * height], 1)
        moved = move(images, maps, shifts, self._fill).clamp_(0, 1)
        # Interpolation would round even the identity.
        return torch.where(parameters.any(1).view(-1, 1, 1, 1), moved, images)

    def _go_to(self, device: torch.device) -> None:
        self._per_unit, self._ticks, self.free = (item.to(device) for item in (self._per_unit, self._ticks, self.free))


def _whole(ticks: Tensor) -> Tensor:
    """Towards zero, except where rounding left a whole number just short, as in 0.29 × 100."""
    return (ticks * (1 + 1e-12)).trunc()
