"""Choosing how an attack's passes are computed: with prepared layers, and in bfloat16 where that is no weaker."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from robcaps_core.errors import RobcapsError
from robcaps_core.evaluation.frozen_layers import FrozenLayers, Survey
from robcaps_core.evaluation.victim import Victim
from robcaps_core.interfaces.attack import Attack
from robcaps_core.precision import MixedPrecision, bfloat16_is_faster, without_tf32

CHECKED_IMAGES = 16
# Shorter jobs would not repay the work. Lowering is checked on some images, and so counts passes for each of them.
_FEWEST_PASSES = 32
_FEWEST_VALUES = 2**19  # in a smaller pass, looking at each call costs more than it saves
_KEPT_PROGRESS = 0.98
_CACHED_VALUES = 2**22  # what a batch's pass may compute and still stay near a CPU's cache


def choose_precision(victim: Victim, attack: Attack[Any], images: Tensor, labels: Tensor, samples: int) -> str:
    """Set up the victim's search, judging by these few of the job's `samples`, and name its precision."""
    wanted, passes = attack.options.precision, attack.passes * samples
    victim.mixed_precision = victim.float32_layers = None
    survey = _survey(victim, images[:2]) if passes >= _FEWEST_PASSES else None
    is_light = survey is not None and survey.values * samples < _FEWEST_VALUES * len(images[:2])
    if survey is None or is_light or not _prepare_layers(victim, survey, images[:2]):
        survey = None
    if wanted == "bfloat16":
        if not _lower(victim, survey, images):
            raise RobcapsError("This model does not run under bfloat16 autocast. Set precision=float32.")
        return wanted
    worthwhile = attack.passes > 1 and passes >= _FEWEST_PASSES * len(images) and not is_light and not victim.is_random
    if wanted == "auto" and worthwhile and attack.may_round and bfloat16_is_faster(victim.device):
        follows_gradient = "gradients" in attack.needs
        measure, agrees = (_gradient, _keeps_progress) if follows_gradient else (_scores, _keeps_scores)
        precise = measure(victim, attack, images, labels)
        lowered = _lower(victim, survey, images)
        if lowered and lowered.lowered_any and agrees(precise, measure(victim, attack, images, labels)):
            return "bfloat16"
    victim.mixed_precision = None
    return "float32"


def _survey(victim: Victim, images: Tensor) -> Survey | None:
    """Watch one pass, and size the batch by it."""
    # A compiled part would be compiled again for each way of running it.
    if victim.is_random or any(hasattr(module, "_orig_mod") for module in victim.model.modules()):
        return None
    twin, survey = victim.twin, Survey()
    with suppress(RuntimeError, TypeError):
        with torch.no_grad(), without_tf32(victim.device), victim.searching(), survey:
            scores = twin(images.clone())
        survey.scores = scores.float()
        victim.passes["forward"] += len(images)
        victim.grow_batches(_CACHED_VALUES * len(images) // max(1, survey.values))
        return survey
    return None


def _prepare_layers(victim: Victim, survey: Survey, images: Tensor) -> bool:
    """Search through `FrozenLayers`, if that gives the scores that the survey saw."""
    # Channels-last is the faster layout, but a model that flattens with `view` cannot take it.
    for channels_last in (True, False):
        with suppress(RuntimeError, TypeError):
            victim.float32_layers = FrozenLayers(victim.device, survey, channels_last=channels_last, lowers=False)
            if (victim.scores(images) - survey.scores).abs().max() <= 1e-3 * survey.scores.abs().max():
                return True
    victim.float32_layers = None
    return False


def _lower(victim: Victim, survey: Survey | None, images: Tensor) -> MixedPrecision | None:
    for channels_last in (True, False):
        victim.mixed_precision = (
            FrozenLayers(victim.device, survey, channels_last=channels_last, lowers=True)
            if survey
            else MixedPrecision(victim.device, channels_last=channels_last)
        )
        with suppress(RuntimeError, TypeError):
            victim.scores(images)
            return victim.mixed_precision
    return None


def _scores(victim: Victim, attack: Attack[Any], images: Tensor, labels: Tensor) -> Tensor:
    return victim.scores(images).double()


def _keeps_scores(precise: Tensor, rough: Tensor) -> bool:
    spread = precise.amax(1) - precise.amin(1)
    return bool(((rough - precise).abs().amax(1) <= (1 - _KEPT_PROGRESS) * spread.median()).all())


def _gradient(victim: Victim, attack: Attack[Any], images: Tensor, labels: Tensor) -> Tensor:
    # Off the clean images, whose flat regions hold exact ties that no attack stays on.
    noise = torch.rand(images.shape[1:], generator=torch.Generator().manual_seed(0)).to(images.device)
    nearby = torch.lerp(images, noise, 0.02)
    found = victim.gradients(
        nearby, lambda scores, batch: attack.objective(scores, labels[batch], None), votes="votes" in attack.needs
    )
    return found.gradient.flatten(1).double()


def _keeps_progress(precise: Tensor, rough: Tensor) -> bool:
    """Whether a signed step along the rough gradient gains nearly as much as one along the precise gradient."""
    kept = ((rough.sign() * precise).sum(1) / precise.abs().sum(1)).nan_to_num(0.0)
    # A low quantile and not the minimum: near a tie the two may rightly pick different rival classes.
    return bool(rough.isfinite().all() and kept.quantile(0.2) >= _KEPT_PROGRESS)
