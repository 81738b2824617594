"""The narrow, three-stage ResNets that were designed for CIFAR."""

import functools

from torch import nn

from robcaps_cnn import CifarResNetOptions
from robcaps_cnn.blocks import WIDTHS, PaddedBlock, PreActivationBlock, stages
from robcaps_cnn.chain import Chain
from robcaps_cnn.layers import Layers, Readout, convolution, normaliser
from robcaps_cnn.recipes import resnet_recipes
from robcaps_core import ModelSpec, Recipe, TrainingTask


def resnet20(spec: ModelSpec, options: CifarResNetOptions) -> Chain:
    return _network(spec, options, blocks=3)


def resnet32(spec: ModelSpec, options: CifarResNetOptions) -> Chain:
    return _network(spec, options, blocks=5)


def _network(spec: ModelSpec, options: CifarResNetOptions, blocks: int) -> Chain:
    layers: Layers = {
        "normalise": normaliser(spec),
        "conv1": convolution(spec.shape[0], WIDTHS[0], bias=options.pre_activation),
    }
    if options.pre_activation:
        layers |= stages(functools.partial(PreActivationBlock, bias=True), blocks)
        layers |= {"bn": nn.BatchNorm2d(WIDTHS[-1]), "relu": nn.ReLU(inplace=True)}
    else:
        layers |= {"bn1": nn.BatchNorm2d(WIDTHS[0]), "relu": nn.ReLU(inplace=True), **stages(PaddedBlock, blocks)}
    return Chain(layers | {"pool": nn.AdaptiveAvgPool2d(1), "linear": Readout(WIDTHS[-1], spec.classes)}, _recipes)


def _recipes(task: TrainingTask) -> dict[str, Recipe]:
    quick = Recipe(epochs=task.epochs_for(7_000), batch_size=32, optimiser="muon", learning_rate=1e-2)
    return resnet_recipes(task, quick, 500_000)
