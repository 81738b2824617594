"""What every model promises, whatever the images and the classes."""

from typing import Any

import torch
from torch import Tensor

import robcaps_core as robcaps
from robcaps.plugin_kit.contracts.check import Rules, refusal, require
from robcaps_core import Choice, Model

CHECKS = Rules()

_TASKS = [((1, 28, 28), 100), ((3, 32, 32), 43), ((1, 29, 38), 3), ((3, 64, 64), 2)]
_REFUSE = "or refuse with a `robcaps.RobcapsError`, as `spec.require_side` does."


def built(name: str | Choice, **arguments: Any) -> Model | str:
    """The model, or its reason for refusing."""
    made: list[Model] = []
    return refusal(lambda: made.append(robcaps.build_model(name, **arguments))) or made[0]


def require_training(model: Model, images: Tensor, classes: int) -> None:
    # Batch norm takes this batch's statistics. With its first ones, DeepCaps' squashes shrink the signal to nothing.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    loss, scores = model.train().loss(images, torch.tensor([0, classes - 1]))
    require(
        scores.shape == (len(images), classes),
        f"It gives scores of {tuple(scores.shape)} for 2 images and {classes} classes. Size it by `spec.classes`.",
    )
    loss.backward()
    require_gradients(model)


def require_gradients(module: torch.nn.Module) -> None:
    trained = [(name, weight.grad) for name, weight in module.named_parameters() if weight.requires_grad]
    lacking = [name for name, gradient in trained if gradient is None or not gradient.sum().isfinite()]
    require(
        not lacking,
        f"No finite gradient reaches {', '.join(lacking[:3])}. Use, freeze or remove each weight, and keep roots, "
        "logarithms and divisions away from zero.",
    )


def require_attack(model: Model, images: Tensor, precision: str = "float32") -> None:
    with torch.no_grad():
        labels = model.eval()(images).argmax(1)
    attack = "vote-fgsm" if model.has_votes else "fgsm"
    found = robcaps.attack(model, images, labels, attack, eps=0.05, precision=precision, device="cpu", early_stop=False)
    require(
        ((found.adversarial - images).abs() > 0.04).float().mean() > 0.3,
        f"Most pixels get no gradient under {attack}, so robustness would be overstated. Remove rounding from the "
        "forward pass, or return a differentiable stand-in from the model's `for_search`.",
    )


@CHECKS.rule(f"Size the layers by `spec.shape` and `spec.classes`, {_REFUSE}", _TASKS)
def trains_and_can_be_attacked(choice: Choice, shape: tuple[int, int, int], classes: int) -> str | None:
    if isinstance(model := built(choice, shape=shape, classes=classes), str):
        return model
    images = torch.rand(2, *shape)
    images[1] **= 3
    require_training(model, images, classes)
    with torch.no_grad():
        together, alone = model.eval()(images), model(images[:1])
    # An untrained model's scores barely move, so the yardstick is how far apart two images are.
    require(
        alone.shape == (1, classes)
        and (together[0] - alone[0]).abs().max() < 0.02 * (together[0] - together[1]).abs().max(),
        "In evaluation mode an image scores differently alone. Remove batch statistics, random draws and any bare "
        "`squeeze()`.",
    )
    require_attack(model, images[:1], "bfloat16" if classes == 3 else "float32")
    return None


@CHECKS.rule(f"Make it run on tiny images, {_REFUSE}")
def runs_on_tiny_images_or_refuses(choice: Choice) -> None:
    if not isinstance(model := built(choice, shape=(1, 3, 3), classes=2), str):
        with torch.no_grad():
            model.eval()(torch.rand(1, 1, 3, 3))


@CHECKS.rule("Return a mapping of names to valid `robcaps.Recipe`s from `recipes`, or leave that method out.")
def has_recipes_that_suit_the_data(choice: Choice) -> None:
    shapes = [shape for shape, _ in _TASKS] + [(3, 224, 224)]
    tried = ((shape, built(choice, shape=shape, classes=10)) for shape in shapes)
    shape, model = next(((shape, model) for shape, model in tried if not isinstance(model, str)), (shapes[0], None))
    require(model is not None, f"It refuses every shape that is checked. Accept one of {shapes}.")
    assert model is not None
    for on_gpu in (False, True):
        recipes = model.recipes(robcaps.TrainingTask(60_000, shape, 10, mirrors=False, on_gpu=on_gpu))
        require("quick" in recipes, "`robcaps run` trains by the recipe `quick`. Add one to `recipes`.")
        for name, recipe in recipes.items():
            require(not recipe.flip, f"The recipe {name} would mirror digits. Set `flip=task.mirrors`.")
            require(recipe.updated(recipe.to_dict(), name) == recipe, f"Give the recipe {name} tuples, not lists.")
