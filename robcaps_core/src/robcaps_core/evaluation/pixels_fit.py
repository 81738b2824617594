"""Noticing that a foreign model expects its pixels in another form than it is given."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from robcaps_core.errors import RobcapsError
from robcaps_core.evaluation.job import Job
from robcaps_core.evaluation.labels_fit import is_clear_gain
from robcaps_core.inputs import is_black
from robcaps_core.models.normalise import Normalise, normaliser_of
from robcaps_core.models.wrapper import Wrapper

Change = Callable[[Tensor], Tensor]

_HARMLESS_ERROR_RATE = 0.1
_MOST_ERRORS_TRIED = 48
_IMAGES_MEASURED = 32
_REFUSALS = (RobcapsError, RuntimeError, ValueError, TypeError, AssertionError, IndexError)  # of a form not its own
_IMAGENET_CLASSES = 1000
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def pixel_flags(job: Job) -> list[str]:
    """It may run the model, which must still be borrowed."""
    model = job.victim.model
    if model.card and model.card.training:
        return []
    return _stated_normalisation(job) or _better_form(job)


def _stated_normalisation(job: Job) -> list[str]:
    """timm and torchvision leave normalising to the caller, and a few photographs would not show its lack."""
    model = job.victim.model
    if not isinstance(model, Wrapper) or not model.normalise.is_identity or job.victim.classes != _IMAGENET_CLASSES:
        return []
    is_torchvision = type(model.module).__module__.startswith("torchvision.models.")
    stated = _IMAGENET if is_torchvision else getattr(model.module, "pretrained_cfg", None)
    if not isinstance(stated, dict) or not stated.keys() >= {"mean", "std"}:
        return []
    if (normalise := Normalise(stated["mean"], stated["std"])).is_identity or _does_worse(job, normalise):
        return []
    return [
        "input-form: this network's published weights expect normalised images, and it was given raw ones. "
        + _advice(stated["mean"], stated["std"])
    ]


def _does_worse(job: Job, normalise: Normalise) -> bool:
    """The network may hold its user's own weights, trained on raw images."""
    is_right = job.prediction[:_IMAGES_MEASURED] == job.labels[:_IMAGES_MEASURED]
    if not is_clear_gain(int(is_right.sum()), 0):
        return False
    with suppress(*_REFUSALS):
        kept, won = (
            _hits(job, part.nonzero()[:, 0], normalise.to(job.victim.device)) for part in (is_right, ~is_right)
        )
        return is_clear_gain(int(is_right.sum()) - kept, won)
    return True


def _better_form(job: Job) -> list[str]:
    """Try the usual forms on some of the model's errors, and only a form that mends many on the other samples."""
    is_wrong = job.prediction != job.labels
    if job.victim.is_random or job.victim.model.rejects or is_wrong.float().mean() < _HARMLESS_ERROR_RATE:
        return []
    tried = is_wrong.cumsum(0) <= _MOST_ERRORS_TRIED
    wrong, right = ((tried & chosen).nonzero()[:, 0] for chosen in (is_wrong, ~is_wrong))
    if not is_clear_gain(len(wrong), 0):
        return []
    found = []
    for advice, change in _forms(job):
        with suppress(*_REFUSALS):
            if is_clear_gain(won := _hits(job, wrong, change), 0):
                lost = len(right) - _hits(job, right, change)
                found += [(len(right) + won - lost, advice)] if is_clear_gain(won, lost) else []
    if not found:
        return []
    hits, advice = max(found, key=lambda item: item[0])
    return [
        f"input-form: with its pixels in another form, the model gets {hits} of {int(tried.sum())} images right, and "
        f"not {len(right)}. Unless they were altered on purpose, it may have been trained on that form. {advice}"
    ]


def _forms(job: Job) -> Iterator[tuple[str, Change]]:
    if job.split.shape[2] in (1, 3):
        advice = "The channels seem to be last: pass `images.permute(0, 3, 1, 2)`."
        yield advice, lambda images: images.permute(0, 3, 1, 2).contiguous()
    if is_black(measured := job.split.batch(job.indices[:_IMAGES_MEASURED])[0]):
        yield "They seem to have been divided by 255 twice: pass `images * 255`.", lambda images: images * 255
    layer = normaliser_of(job.victim.model)
    if layer is None:
        return
    spread, centre = torch.std_mean(measured, (0, 2, 3))
    own = tuple(centre.tolist()), tuple(spread.clamp_min(1e-3).tolist())
    for mean, std in (((0.0,), (1.0,)), own, ((0.5,), (0.5,)), ((0.0,), (1 / 255,))):
        if (mean, std) != layer.statistics:
            yield _advice(mean, std, exact=(mean, std) != own), _in_place_of(layer, Normalise(mean, std))


def _in_place_of(layer: Normalise, other: Normalise) -> Change:
    """What to do to images so that `layer` gives what `other` would."""
    return lambda images: other.to(images.device)(images) * layer.std + layer.mean


def _hits(job: Job, positions: Tensor, change: Change) -> int:
    victim, hits = job.victim, 0
    for indices in job.indices[positions].split(victim.batch_size) if len(positions) else ():
        images, labels = job.split.batch(indices, victim.device)
        hits += int((victim.judge(change(images), indices).argmax(1) == labels).sum())
    return hits


def _advice(mean: Sequence[float], std: Sequence[float], *, exact: bool = True) -> str:
    means, stds = (",".join(f"{value:.{6 if exact else 2}g}" for value in values) for values in (mean, std))
    start = "Give" if exact else "Give the training's values, which may be near"
    return f"{start} --mean {means} --std {stds}, or the same to `robcaps.wrap`."
