"""From a name to an untrained model."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from robcaps_core.devices import seeded
from robcaps_core.errors import PluginError, RobcapsError
from robcaps_core.interfaces.dataset import Split
from robcaps_core.interfaces.defence import Defence
from robcaps_core.interfaces.model import Model, ModelSpec
from robcaps_core.models.card import ModelCard
from robcaps_core.models.factories import factory_plugin, names_a_file
from robcaps_core.models.normalise import Statistics, normaliser_of, read_statistics
from robcaps_core.options import Choice, parse_count, parse_seed
from robcaps_core.plugins.declaration import Plugin
from robcaps_core.plugins.registry import registry
from robcaps_core.training.holdout import Holdout

Defences = str | Choice | Sequence[str | Choice] | None

MOST_PARAMETERS = 2_000_000_000


def model_plugin(name: str) -> Plugin:
    return factory_plugin(name) if names_a_file(name) else registry().find("model", name)


def build_model(
    name: str | Choice,
    *,
    shape: Sequence[int],
    classes: int,
    routing: str | Choice | None = None,
    mean: Statistics = None,
    std: Statistics = None,
    seed: int | None = None,
    **options: Any,
) -> Model:
    """Build an untrained model for images of `shape` (C, H, W). Other keywords are options of the model.

    With a `seed` the weights come from it alone; without, from torch's global generator, as any module's do.
    """
    choice = Choice.of(name, **options)
    plugin = model_plugin(choice.name)
    if not isinstance(shape, Sequence) or len(shape) != 3:
        raise RobcapsError(f"shape must be (channels, height, width), not {shape!r}.")
    channels, height, width = (parse_count(side, "Each side of shape") for side in shape)
    if routing is not None and plugin.routing is None:
        raise RobcapsError(f"{plugin.name} has no routing to choose.")
    card = ModelCard(
        name=plugin.name,
        options=plugin.configure(choice.options).to_dict(),
        shape=(channels, height, width),
        classes=parse_count(classes, "classes", 2),
        routing=registry().resolve("routing", routing or plugin.routing) if plugin.routing else None,
        mean=read_statistics(mean, "mean"),
        std=read_statistics(std, "std"),
    )
    if seed is None:
        return build_from_card(card, plugin)
    with seeded(parse_seed(seed), torch.device("cpu")):
        return build_from_card(card, plugin)


def build_from_card(card: ModelCard, plugin: Plugin) -> Model:
    """Build the card's architecture, without its defences."""
    spec = ModelSpec(card.shape, card.classes, card.routing, card.mean, card.std)
    build, options = plugin.load(), plugin.configure(card.options)
    if not names_a_file(plugin.name) and max(3, card.shape[0]) * math.prod(card.shape[1:]) * card.classes > 3 * 2**16:
        # A network that reads its tensors as it is built, as RegNet does, cannot be sized in advance.
        with torch.device("meta"), suppress(RuntimeError, TypeError), warnings.catch_warnings(action="ignore"):
            _check_size(build(spec, options), card)
    with torch.inference_mode(False):
        model = build(spec, options)
    if not isinstance(model, Model):
        raise PluginError(
            f"The model {plugin.name!r} must be a `robcaps.Model`. `robcaps.wrap` makes one of any module."
        )
    if (card.mean or card.std) and normaliser_of(model) is None:
        raise RobcapsError(f"{plugin.name} does its own normalisation, and takes no mean or std.")
    model.card = card
    return model


def _check_size(weightless: Model, card: ModelCard) -> None:
    """Unshared capsule weights grow with pixels times classes, and would exhaust memory before any error."""
    count = sum(parameter.numel() for parameter in weightless.parameters())
    if card.stored_values is not None and count > card.stored_values:
        raise RobcapsError(
            f"The checkpoint describes a {card.name} of {count:,} parameters, and holds {card.stored_values:,} values. "
            "It is damaged: download or train it again."
        )
    if count > MOST_PARAMETERS:
        raise RobcapsError(
            f"{card.name} would have {count:,} parameters for {card.shape[1]}×{card.shape[2]} pixels and "
            f"{card.classes} classes, and the limit is {MOST_PARAMETERS:,}. Use smaller images."
        )


def listed_defences(chosen: Defences) -> list[Choice]:
    """The defences with only the options that the caller spelled out."""
    return [Choice.of(choice) for choice in ([chosen] if isinstance(chosen, str | Choice) else chosen or [])]


def read_defences(chosen: Defences) -> tuple[Choice, ...]:
    return tuple(registry().resolve("defence", choice) for choice in listed_defences(chosen))


def settled_defences(choices: Sequence[Choice], model: Model, split: Split, recipe: str) -> tuple[Choice, ...]:
    """Let each defence refuse the model, or fill in the options that it leaves to the model, data and recipe."""
    pairs = list(zip(choices, make_defences(choices), strict=True))
    if len(attacking := [choice.name for choice, defence in pairs if defence.attacks]) > 1:
        raise RobcapsError(f"{' and '.join(attacking)} would each add a perturbation, beyond the budget. Choose one.")
    return read_defences([Choice.of(choice, **defence.settle(model, split, recipe)) for choice, defence in pairs])


def make_defences(choices: Sequence[Choice]) -> list[Defence]:
    return [registry().create("defence", choice) for choice in choices]


def defended(
    model: Model, card: ModelCard, choices: Sequence[Choice], data: Callable[[], Holdout] | None = None
) -> Model:
    """Apply each defence's wrapper, and add the defences to the card. Stored wrappers need no `data`."""
    for choice, defence in zip(choices, make_defences(choices), strict=True):
        rejected, model = model.rejects, defence.wrap(model)
        if rejected and not model.rejects:
            raise RobcapsError(f"{choice.name} would hide the detector that it wraps. Put it before the detector.")
        if data is not None and defence.calibrates:
            defence.calibrate(model.eval(), data())
    model.card = replace(card, defences=(*card.defences, *choices))
    return model
