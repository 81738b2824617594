"""torchvision's ResNets, under its own key names."""

import torchvision
from torch import nn

from robcaps_cnn import LARGEST_SMALL_SIDE, ResNetOptions
from robcaps_cnn.chain import Chain
from robcaps_cnn.layers import Layers, Readout, convolution, normaliser
from robcaps_cnn.recipes import resnet_recipes
from robcaps_core import ModelSpec, Recipe, TrainingTask


def resnet18(spec: ModelSpec, options: ResNetOptions) -> Chain:
    return Chain(_classifier(torchvision.models.resnet18(), spec, options), _recipes18)


def resnet50(spec: ModelSpec, options: ResNetOptions) -> Chain:
    network = torchvision.models.resnet50()
    # At full scale sixteen branches swamp the shortcuts, and at zero they are slow to wake.
    for block in network.modules():
        if isinstance(block, torchvision.models.resnet.Bottleneck):
            nn.init.constant_(block.bn3.weight, 0.2)
    return Chain(_classifier(network, spec, options), _recipes50)


def has_imagenet_stem(spec: ModelSpec, options: ResNetOptions) -> bool:
    return options.stem == "imagenet" or (options.stem == "auto" and min(spec.shape[1:]) > LARGEST_SMALL_SIDE)


def trunk(network: torchvision.models.ResNet, spec: ModelSpec, options: ResNetOptions) -> Layers:
    """The network's layers up to its last map, with a stem for these images."""
    layers = {name: layer for name, layer in network.named_children() if name not in ("avgpool", "fc")}
    if has_imagenet_stem(spec, options):
        return layers | {"conv1": convolution(spec.shape[0], 64, 7, stride=2)}
    return layers | {"conv1": convolution(spec.shape[0], 64), "maxpool": nn.Identity()}


def _classifier(network: torchvision.models.ResNet, spec: ModelSpec, options: ResNetOptions) -> Layers:
    head = {"avgpool": network.avgpool, "fc": Readout(network.fc.in_features, spec.classes)}
    return {"normalise": normaliser(spec), **trunk(network, spec, options), **head}


def _recipes18(task: TrainingTask) -> dict[str, Recipe]:
    quick = Recipe(epochs=task.epochs_for(3_500), batch_size=32, optimiser="muon", learning_rate=2e-3)
    return resnet_recipes(task, quick, 100_000)


def _recipes50(task: TrainingTask) -> dict[str, Recipe]:
    quick = Recipe(epochs=task.epochs_for(3_500), batch_size=32, optimiser="muon", learning_rate=2e-3, muon_rate=0.03)
    return resnet_recipes(task, quick, 50_000)
