"""Choosing how an attack's passes are computed: with prepared layers, and in bfloat16 where that is no weaker."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import torch
from torch import Tensor

from robcaps_core.errors import NoGradientError, RobcapsError
from robcaps_core.evaluation.frozen_layers import FrozenLayers, Survey
from robcaps_core.evaluation.victim import Victim
from robcaps_core.interfaces.attack import Attack
from robcaps_core.interfaces.model import as_logits
from robcaps_core.precision import MixedPrecision, bfloat16_is_faster, without_tf32

T = TypeVar("T")

CHECKED_IMAGES = 16
# Shorter jobs would not repay the work. Lowering takes this many for each image that it is checked on.
_FEWEST_PASSES = 32
_FEWEST_VALUES = 2**19  # in a smaller pass, looking at each call costs more than it saves
_KEPT_PROGRESS = 0.98
_CACHED_VALUES = 2**22  # what a batch's pass may compute and still stay near a CPU's cache
# What a model may raise in a layout or precision that it was not written for.
_REFUSALS = (RuntimeError, TypeError, ValueError, AssertionError, NoGradientError)


def choose_precision(victim: Victim, attack: Attack[Any], images: Tensor, labels: Tensor, samples: int) -> str:
    """Set up the victim's search, judging by these few of the job's `samples`, and name its precision."""
    wanted, passes, few = attack.options.precision, attack.passes * samples, images[:2]
    victim.mixed_precision = victim.float32_layers = None
    survey = _survey(victim, few) if passes >= _FEWEST_PASSES else None
    weights = sum(weight.numel() for weight in victim.model.parameters())
    is_light = survey is not None and max(survey.values / len(few), weights / 8) * samples < _FEWEST_VALUES
    layers = _prepare_layers(victim, survey, attack, few) if survey and not is_light else None
    if wanted == "bfloat16":
        if _lower(victim, layers, lambda: _behaviour(victim, attack, few)) is None:
            raise RobcapsError("This model does not run under bfloat16 autocast. Set precision=float32.")
        return wanted
    worthwhile = (
        attack.passes > 1 and passes >= _FEWEST_PASSES * CHECKED_IMAGES and not is_light and not victim.is_random
    )
    if wanted == "auto" and worthwhile and attack.may_round and bfloat16_is_faster(victim.device):
        follows_gradient = "gradients" in attack.needs
        measure, agrees = (_gradient, _keeps_progress) if follows_gradient else (_scores, _keeps_scores)
        precise = measure(victim, attack, images, labels)
        rough = _lower(victim, layers, lambda: measure(victim, attack, images, labels))
        if (
            rough is not None
            and victim.mixed_precision
            and victim.mixed_precision.lowered_any
            and agrees(precise, rough)
        ):
            return "bfloat16"
    victim.mixed_precision = None
    return "float32"


def _survey(victim: Victim, images: Tensor) -> Survey | None:
    """Watch one pass, and size the batch by it."""
    # A script cannot be watched, and a compiled part would be compiled again.
    parts = victim.model.modules()
    if victim.is_random or any(
        hasattr(part, "_orig_mod") or isinstance(part, torch.jit.ScriptModule) for part in parts
    ):
        return None
    twin, survey = victim.twin, Survey()
    with suppress(*_REFUSALS):
        with torch.no_grad(), without_tf32(victim.device), victim.searching(), survey:
            twin(images.clone())
        victim.passes["forward"] += len(images)
        victim.grow_batches(_CACHED_VALUES * len(images) // max(1, survey.values))
        return survey
    return None


def _prepare_layers(victim: Victim, survey: Survey, attack: Attack[Any], images: Tensor) -> FrozenLayers | None:
    """Search through `FrozenLayers` if the model behaves the same there. One that checkpoints activations does not."""
    with suppress(*_REFUSALS):
        expected = _behaviour(victim, attack, images)
        # Channels-last is the faster layout, but a model that flattens with `view` cannot take it.
        for channels_last in (True, False):
            layers = victim.float32_layers = FrozenLayers(victim.device, survey.folds(), channels_last, lowers=False)
            with suppress(*_REFUSALS):
                pairs = zip(_behaviour(victim, attack, images), expected, (1e-3, 2e-2), strict=False)
                if all((found - plain).norm() <= tolerance * plain.norm() for found, plain, tolerance in pairs):
                    return layers
    victim.float32_layers = None
    return None


def _behaviour(victim: Victim, attack: Attack[Any], images: Tensor) -> list[Tensor]:
    """The scores and, if the attack follows one, a gradient."""
    kind, nearby = victim.model.scores_are, _nearby(images)
    if "gradients" not in attack.needs:
        return [as_logits(victim.scores(nearby), kind)]
    scores, _, gradient = victim.gradients(nearby, lambda scores, _: as_logits(scores, kind)[:, :2].diff()[:, 0])
    return [as_logits(scores, kind), gradient]


def _lower(victim: Victim, layers: FrozenLayers | None, measure: Callable[[], T]) -> T | None:
    """Search in bfloat16, in the first way in which `measure` runs, and return what it gives."""
    plain = (MixedPrecision(victim.device, channels_last=layout) for layout in (True, False))
    for mode in [layers.lowered()] if layers else plain:
        victim.mixed_precision = mode
        with suppress(*_REFUSALS):
            return measure()
    return None


def _nearby(images: Tensor) -> Tensor:
    """Off the clean images, whose flat regions hold exact ties that no attack stays on."""
    noise = torch.rand(images.shape[1:], generator=torch.Generator().manual_seed(0)).to(images.device)
    return torch.lerp(images, noise, 0.02)


def _scores(victim: Victim, attack: Attack[Any], images: Tensor, labels: Tensor) -> Tensor:
    return victim.scores(images).double()


def _keeps_scores(precise: Tensor, rough: Tensor) -> bool:
    spread = precise.amax(1) - precise.amin(1)
    return bool(((rough - precise).abs().amax(1) <= (1 - _KEPT_PROGRESS) * spread.median()).all())


def _gradient(victim: Victim, attack: Attack[Any], images: Tensor, labels: Tensor) -> Tensor:
    found = victim.gradients(
        _nearby(images),
        lambda scores, batch: attack.objective(scores, labels[batch], None),
        votes="votes" in attack.needs,
    )
    return found.gradient.flatten(1).double()


def _keeps_progress(precise: Tensor, rough: Tensor) -> bool:
    """Whether a signed step along the rough gradient gains nearly as much as one along the precise gradient."""
    kept = ((rough.sign() * precise).sum(1) / precise.abs().sum(1)).nan_to_num(0.0)
    # A low quantile and not the minimum: near a tie the two may rightly pick different rival classes.
    return bool(rough.isfinite().all() and kept.quantile(0.2) >= _KEPT_PROGRESS)
