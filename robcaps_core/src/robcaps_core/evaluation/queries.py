"""Scoring many candidates for each sample, in bounded memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from robcaps_core.evaluation.trial import Trial

_VALUES_ON_A_CPU, _VALUES_ON_A_GPU = 2**20, 2**23
_FEWEST_IMAGES = 8


class Answers(NamedTuple):
    scores: Tensor  # (samples, width, K)
    margins: Tensor  # (samples, width), and minus infinity for a score that is NaN


def ask(
    trial: Trial, rows: Tensor, proposals: Tensor, render: Callable[[Tensor, Tensor], Tensor] | None = None
) -> Answers:
    """Score `proposals`, (len(rows), width, ...). They are candidates, or `render(clean images, proposals)` is."""
    values = _VALUES_ON_A_CPU if rows.device.type == "cpu" else _VALUES_ON_A_GPU
    at_once = max(_FEWEST_IMAGES, values // math.prod(trial.images.shape[1:]))
    shape, flat = proposals.shape[:2], proposals.flatten(0, 1)
    owners = rows[:, None].expand(shape).flatten()

    def of_part(owners: Tensor, part: Tensor) -> Tensor:
        return trial.scores(owners, part if render is None else render(trial.images.index_select(0, owners), part))

    if len(owners) <= at_once:
        scores = of_part(owners, flat)
    else:
        scores = torch.cat([of_part(*part) for part in zip(owners.split(at_once), flat.split(at_once), strict=True)])
    return Answers(scores.unflatten(0, shape), trial.margin(owners, scores).nan_to_num(-math.inf).view(shape))


def pick(values: Tensor, places: Tensor) -> Tensor:
    """`values[i, places[i]]` for each sample i."""
    samples = torch.arange(len(values), device=values.device)
    return values[samples.view(-1, *[1] * (places.dim() - 1)), places]
