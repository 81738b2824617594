"""LeNet, with ReLU and max pooling."""

import math

from torch import nn

from robcaps_cnn.chain import Chain
from robcaps_cnn.layers import Layers, Readout, he_initialised, normaliser
from robcaps_cnn.recipes import fast_recipe, sgd_recipe
from robcaps_core import ModelSpec, Options, Recipe, TrainingTask


def lenet(spec: ModelSpec, options: Options) -> Chain:
    spec.require_side(16, "LeNet")
    channels, *sides = spec.shape
    positions = math.prod(((side - 4) // 2 - 4) // 2 for side in sides)
    layers: Layers = {
        "normalise": normaliser(spec),
        "conv1": he_initialised(nn.Conv2d(channels, 6, 5)),
        # Pooling and ReLU commute, and this order leaves ReLU a quarter of the work.
        "pool1": nn.Sequential(nn.MaxPool2d(2), nn.ReLU()),
        "conv2": he_initialised(nn.Conv2d(6, 16, 5)),
        "pool2": nn.Sequential(nn.MaxPool2d(2), nn.ReLU(), nn.Flatten()),
        "fc1": nn.Linear(16 * positions, 120),
        "relu1": nn.ReLU(),
        "fc2": nn.Linear(120, 84),
        "relu2": nn.ReLU(),
        "fc3": Readout(84, spec.classes),
    }
    return Chain(layers, _recipes)


def _recipes(task: TrainingTask) -> dict[str, Recipe]:
    return {
        "quick": Recipe(epochs=task.epochs_for(40_000), batch_size=64, learning_rate=5e-3, shift=0.05),
        "fast": fast_recipe(task, 2_000_000),
        "paper": sgd_recipe(task, 200, (), 2e-4),
    }
