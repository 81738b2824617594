"""The defence contract."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from robcaps_core.interfaces.model import Model


@dataclass(frozen=True)
class TrainingStep:
    """One batch on its way to the model's loss. Global generators are seeded afresh for each step."""

    model: Model
    images: Tensor
    labels: Tensor
    progress: float  # from 0 to 1 over the run


StepLoss = Callable[[TrainingStep], tuple[Tensor, Tensor]]


class Defence:
    """Changes the training step, wraps the trained model, or both. Defences stack in the order given."""

    def __init__(self, options: Any) -> None:
        self.options = options

    def loss(self, step: TrainingStep, inner: StepLoss) -> tuple[Tensor, Tensor]:
        """The step's loss and scores. `inner` is the next defence, and at last the model's own loss."""
        return inner(step)

    def wrap(self, model: Model) -> Model:
        """The model that is stored and attacked. Its `for_search` may be a differentiable stand-in."""
        return model

    @property
    def changes_training(self) -> bool:
        return type(self).loss is not Defence.loss
