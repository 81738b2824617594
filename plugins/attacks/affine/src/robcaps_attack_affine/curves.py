"""Accuracy against each kind of transform alone."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from robcaps_attack_affine.threat import AffineThreat
from robcaps_attack_affine.transforms import Transforms
from robcaps_core import Finding, Outcome
from robcaps_core.evaluation.metrics import proportion
from robcaps_core.evaluation.trial import Samples
from robcaps_core.progress import listener

_FULL_PASS = 2**16  # values


class _Curve(NamedTuple):
    name: str
    axis: str
    direction: tuple[int, ...]
    unit: float = 1.0
    origin: float = 0.0


_CURVES = (
    _Curve("accuracy-rotated", "Degrees anticlockwise", (1, 0, 0, 0, 0)),
    _Curve("accuracy-shifted-right", "Shift, % of the side", (0, 1, 0, 0, 0), unit=100),
    _Curve("accuracy-shifted-down", "Shift, % of the side", (0, 0, 1, 0, 0), unit=100),
    _Curve("accuracy-zoomed", "Zoom factor", (0, 0, 0, 1, 1), origin=1),
)


def accuracy_curves(outcome: Outcome, threat: AffineThreat, steps: int) -> list[Finding]:
    """Accuracy over all the samples, at `steps` even steps either way to each limit that is not 0."""
    if not steps:
        return []
    transforms, shares = threat.transforms, torch.arange(-steps, steps + 1, dtype=torch.float64)[:, None] / steps
    places = {}
    for curve in _CURVES:
        along = transforms.scored(shares * torch.tensor(curve.direction))
        for parameters in along if along.any() else ():
            at = curve.origin + curve.unit * float(parameters[curve.direction.index(1)])
            places[curve, round(at, 4)] = parameters

    correct = {place: outcome.records.correct.copy() for place in places}  # already right for the identity
    moved = [place for place, parameters in places.items() if parameters.any()]
    with listener().task("Scoring each transform alone", len(moved) * len(outcome.records.index)) as advance:
        for positions, samples in outcome.groups():
            at_once = max(1, _FULL_PASS // samples.images.numel())
            for chosen in (moved[start : start + at_once] for start in range(0, len(moved), at_once)):
                hits = _hits(outcome, samples, transforms, torch.stack([places[place] for place in chosen]))
                for place, row in zip(chosen, hits.cpu().numpy(), strict=True):
                    correct[place][positions.numpy()] = row
                advance(hits.numel())

    fill = "" if threat.options.fill == "black" else ", edge fill"
    return [
        Finding.of(curve.name, proportion(hits), is_share=True, axis=curve.axis + fill, at=at)
        for (curve, at), hits in correct.items()
    ]


def _hits(outcome: Outcome, samples: Samples, transforms: Transforms, parameters: Tensor) -> Tensor:
    """Whether each sample is classified correctly under each of these transforms: (transforms, samples)."""
    count, images = len(parameters), samples.images
    moved = transforms.apply(
        images.repeat(count, 1, 1, 1), parameters.to(images.device).repeat_interleave(len(images), 0)
    )
    predictions = outcome.predict(replace(samples, indices=samples.indices.repeat(count)), moved)
    return predictions.view(count, -1) == samples.labels
