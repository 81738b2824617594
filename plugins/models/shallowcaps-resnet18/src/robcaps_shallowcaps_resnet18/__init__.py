"""The capsule network of the vote attack (Gu, Wu and Tresp)."""

from robcaps_cnn import ResNetOptions
from robcaps_core import Plugin, Register, hookimpl


@hookimpl
def robcaps_register(register: Register) -> None:
    summary = "Class capsules on a ResNet-18 backbone: the vote attack's model."
    target = "robcaps_shallowcaps_resnet18.model:ResNetCaps"
    register(Plugin("model", "shallowcaps-resnet18", summary, target, ResNetOptions, routing="dynamic"))
