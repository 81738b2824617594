"""A model that is a sequence of named layers."""

from collections.abc import Callable, Mapping

from torch import Tensor

from robcaps_cnn.layers import Layers, in_sequence
from robcaps_core import Model, Recipe, TrainingTask


class Chain(Model):
    """Each layer's name starts its keys in the state dict, so weights from other libraries load as they are."""

    def __init__(self, layers: Layers, recipes: Callable[[TrainingTask], Mapping[str, Recipe]]) -> None:
        super().__init__()
        self._order, self._recipes = tuple(layers), recipes
        for name, layer in in_sequence(layers).named_children():
            self.add_module(name, layer)

    def forward(self, images: Tensor) -> Tensor:
        for name in self._order:
            images = getattr(self, name)(images)
        return images

    def recipes(self, task: TrainingTask) -> Mapping[str, Recipe]:
        return self._recipes(task)
