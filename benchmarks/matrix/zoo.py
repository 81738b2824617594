"""The matrix's models. Each is trained once and kept by name, so that edits to robcaps leave the weights alone."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
import torchvision
from torch import nn

import robcaps
from benchmarks.matrix import data
from robcaps_core import storage
from tests.textbook.models import textbook_twin

OWN_MODULE = "torchvision"


@dataclass(frozen=True)
class Subject:
    title: str
    model: str
    data: str = "mnist-5k"
    routing: str | None = None
    recipe: str = "quick"
    shown: int | None = None  # training images, in place of the recipe's number
    starts_from: str | None = None  # the subject whose weights shorten the training, where they fit
    published: str | None = None  # a file in the data folder
    sounded: int = 32  # the images on which its budget is found


SUBJECTS = {
    "deepcaps": Subject("DeepCaps", "deepcaps", sounded=64),
    "shallowcaps": Subject("ShallowCaps", "shallowcaps", sounded=64),
    "yaocaps": Subject("YaoCaps", "yaocaps"),
    "fmcaps": Subject("FMCaps", "fmcaps", sounded=64),
    "efficient-capsnet": Subject("Efficient-CapsNet", "efficient-capsnet", sounded=64),
    "lenet": Subject("LeNet", "lenet", sounded=500),
    "resnet20": Subject("ResNet-20", "resnet20", "cifar10", published="resnet20-cifar10.safetensors", sounded=128),
    "100-classes": Subject("DeepCaps, 100 classes", "deepcaps", "digit-pairs", shown=4000, starts_from="deepcaps"),
    "3-classes": Subject("DeepCaps, 3 classes", "deepcaps", "three-digits", shown=640, starts_from="deepcaps"),
    "64-pixels": Subject(
        "DeepCaps, 64 pixels", "deepcaps", "large-digits", shown=1120, starts_from="deepcaps", sounded=16
    ),
    "self-routing": Subject("DeepCaps, self-routing", "deepcaps", routing="self", shown=1920, starts_from="deepcaps"),
    "own-module": Subject("torchvision's ResNet-18", OWN_MODULE, "colour-digits", shown=2560, sounded=64),
    "deepcaps-64": Subject("deepcaps-64 on CIFAR-10", "deepcaps-64", "cifar10", recipe="fast", sounded=1000),
}


def folder() -> Path:
    return storage.writable_folder(storage.cache_dir() / "subjects")


def weights(name: str) -> Path:
    return folder() / f"{name}.safetensors"


def findings(name: str) -> Path:
    """What has been found out about those weights."""
    return weights(name).with_suffix(".json")


def ours(name: str, device: str) -> nn.Module:
    """The model as its user hands it to robcaps."""
    if SUBJECTS[name].model != OWN_MODULE:
        return robcaps.load_model(weights=weights(name), device=device)
    module = _own_module()
    module.load_state_dict(safetensors.torch.load_file(weights(name)))
    return module.eval().to(device)


def textbook(name: str, device: str) -> nn.Module:
    """The same weights, frozen, in the form that the peers attack."""
    model = ours(name, device)
    return (textbook_twin(model) if isinstance(model, robcaps.Model) else model).requires_grad_(False)


def train_if_missing(name: str, device: str) -> None:
    subject, path = SUBJECTS[name], weights(name)
    if path.exists():
        return
    findings(name).unlink(missing_ok=True)
    if subject.shown is None:
        published = subject.published and storage.data_dir() / subject.published
        model = robcaps.load_model(subject.model, subject.data, recipe=subject.recipe, weights=published, device=device)
        robcaps.save_model(model, path)
        return
    images, labels = data.whole(subject.data, "train")
    recipe = robcaps.Choice(subject.recipe, epochs=subject.shown / len(images), batch_size=32, validation=0)
    start = _untrained(subject, images.shape[1:], int(labels.max()) + 1, device)
    model = robcaps.train(start, (images, labels), recipe=recipe, device=device)
    if subject.model == OWN_MODULE:
        with storage.atomically(path) as temporary:
            safetensors.torch.save_file({k: v.contiguous() for k, v in model.module.state_dict().items()}, temporary)
    else:
        robcaps.save_model(model, path)


def _own_module() -> nn.Module:
    torch.manual_seed(0)
    return torchvision.models.resnet18(num_classes=10)


def _untrained(subject: Subject, shape: torch.Size, classes: int, device: str) -> nn.Module:
    if subject.model == OWN_MODULE:
        return _own_module()
    model = robcaps.build_model(subject.model, shape=shape, classes=classes, routing=subject.routing, seed=0)
    if subject.starts_from:
        train_if_missing(subject.starts_from, device)
        donor = ours(subject.starts_from, "cpu").state_dict()
        trunk = {key: tensor for key, tensor in donor.items() if not key.startswith(("classifier.", "decoder."))}
        model.load_state_dict(trunk, strict=False)
    return model
