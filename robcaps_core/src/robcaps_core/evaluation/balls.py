"""The L∞ and L2 threat models."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy
import torch
from torch import Tensor

from robcaps_core.errors import RobcapsError
from robcaps_core.interfaces.threat import ThreatModel
from robcaps_core.plugins.registry import registry

if TYPE_CHECKING:
    from robcaps_core.evaluation.trial import Trial

# Adding a perturbation to a float32 pixel rounds it by at most half of this.
_PIXEL_ROUNDING = 2.0**-23


def per_sample(values: Tensor) -> Tensor:
    """Shape one value per sample to broadcast over images."""
    return values.view(-1, 1, 1, 1)


class Ball(ThreatModel):
    """A norm ball around each image, with the geometry that gradient attacks need. Budgets are (N,)."""

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """The step of size 1 that raises a linear objective most."""

    @abstractmethod
    def project(self, images: Tensor, candidates: Tensor, budgets: Tensor) -> Tensor:
        """Bring candidates inside the ball and inside [0, 1]."""

    @abstractmethod
    def draw(self, generator: numpy.random.Generator, shape: Sequence[int]) -> Tensor:
        """One random perturbation inside the ball of radius 1."""

    def draw_for(self, trial: "Trial", rows: Tensor, stream: int) -> Tensor:
        """Such a perturbation for each of `rows`, which depends only on the seed, the sample and `stream`."""
        shape = trial.images.shape[1:]
        return torch.stack([self.draw(item, shape) for item in trial.generators(rows, stream)]).to(trial.images)

    def step(self, images: Tensor, current: Tensor, gradient: Tensor, sizes: Tensor, budgets: Tensor) -> Tensor:
        """Take the steepest step of each size from `current`, and project."""
        return self.project(images, torch.addcmul(current, per_sample(sizes), self.steepest(gradient)), budgets)


def named_ball(norm: str) -> Ball:
    ball = registry().create("threat", norm)
    if not isinstance(ball, Ball):
        raise RobcapsError(f"This attack needs a norm ball such as linf or l2, not {norm}.")
    return ball


class LinfBall(Ball):
    name, label = "linf", "L∞"

    def cost(self, images: Tensor, candidates: Tensor) -> Tensor:
        return (candidates - images).flatten(1).abs().amax(1).double()

    def allows(self, cost: Tensor, budget: Tensor | float) -> Tensor:
        return cost <= budget + _PIXEL_ROUNDING

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, images: Tensor, candidates: Tensor, budgets: Tensor) -> Tensor:
        radius = per_sample(budgets.to(images.dtype))
        return (images + (candidates - images).clamp(-radius, radius)).clamp_(0, 1)

    def draw(self, generator: numpy.random.Generator, shape: Sequence[int]) -> Tensor:
        return torch.from_numpy(generator.random(shape, dtype=numpy.float32) * 2 - 1)

    def draw_for(self, trial: "Trial", rows: Tensor, stream: int) -> Tensor:
        return trial.noise(rows, stream)

    def default_budgets(self, shape: Sequence[int]) -> Sequence[float]:
        return [level / 255 for level in (0.5, 1, 2, 4, 8)]

    def check_budget(self, budget: float) -> None:
        if budget > 1:
            raise RobcapsError(
                f"An L∞ budget of {budget:g} is more than a pixel's whole range, [0, 1]. Did you mean {budget:g}/255?"
            )

    def is_unbounded(self, budget: float, shape: Sequence[int]) -> bool:
        return budget >= 1


class L2Ball(Ball):
    name, label = "l2", "L2"

    def cost(self, images: Tensor, candidates: Tensor) -> Tensor:
        return _lengths(candidates - images)

    def allows(self, cost: Tensor, budget: Tensor | float) -> Tensor:
        return cost <= budget * (1 + 1e-6) + 8 * _PIXEL_ROUNDING

    def steepest(self, gradient: Tensor) -> Tensor:
        return (gradient / per_sample(_lengths(gradient).clamp_min(1e-300))).to(gradient.dtype)

    def radii(self, budgets: Tensor, images: Tensor) -> Tensor:
        """Rounding errors add up over the pixels, so a projection aims inside by their largest possible length."""
        return (budgets - _PIXEL_ROUNDING / 4 * math.sqrt(math.prod(images.shape[1:]))).clamp_min(0)

    def project(self, images: Tensor, candidates: Tensor, budgets: Tensor) -> Tensor:
        perturbation = candidates - images
        shrink = (self.radii(budgets, images) / _lengths(perturbation).clamp_min(1e-300)).clamp_max(1)
        return (images + perturbation * per_sample(shrink.to(images.dtype))).clamp(0, 1)

    def draw(self, generator: numpy.random.Generator, shape: Sequence[int]) -> Tensor:
        direction = torch.from_numpy(generator.standard_normal(shape, dtype=numpy.float32))
        return direction * (generator.random() / direction.norm())

    def default_budgets(self, shape: Sequence[int]) -> Sequence[float]:
        scale = math.sqrt(math.prod(shape) / (3 * 32 * 32))
        return [float(f"{budget * scale:.2g}") for budget in (0.05, 0.1, 0.25, 0.5, 1.0)]

    def is_unbounded(self, budget: float, shape: Sequence[int]) -> bool:
        return budget >= math.sqrt(math.prod(shape))


def _lengths(images: Tensor) -> Tensor:
    # In float32 the squares of a faint gradient underflow to a length of zero.
    lengths: Tensor = torch.linalg.vector_norm(images.flatten(1), dim=1, dtype=torch.float64)
    return lengths
