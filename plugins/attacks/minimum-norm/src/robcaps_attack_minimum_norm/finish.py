"""The last step of every attack: along the ray from the clean image to the boundary, and safely across it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from robcaps_attack_minimum_norm.cohort import Cohort
from robcaps_attack_minimum_norm.search import Search
from robcaps_core.evaluation.balls import per_sample

_TOLERANCE = 0.002  # of the distance
_MOST_TRIES = 12
_MOST_GROWTH = 4.0  # in one try
_ROUNDING = 1.01  # how far to stretch a candidate that never looked successful
_NUDGES = (1.0001, 1.001, 1.01, 1.05, 1.25, 2.0)
_REPEATS = 8  # of each score, on a randomised model
_DEVIATIONS = 2.0


def tighten(search: Search, tolerance: float) -> None:
    """Move the successes so far back to the boundary, in the search's own precision."""
    rows = search.cost.isfinite().nonzero()[:, 0]
    if search.trial.is_random or not len(rows):
        return
    stretch = _find_crossing(
        search, rows, lambda rows, images: search.lead(rows, search.scores(rows, images)), tolerance
    )
    with Cohort(search, rows) as cohort:
        cohort.keep(_along(search, rows, stretch.clamp_max(1)), stretch < 1)


def finish(search: Search) -> Tensor:
    """Each sample's candidate just past the boundary in float32, or its clean image."""
    trial, rows = search.trial, search.rows
    with trial.precise():
        stretch = _find_crossing(search, rows, lambda rows, images: _sure_lead(search, rows, images), _TOLERANCE)
    promising = stretch.isfinite() | search.cost.isfinite()
    if not search.confidence:
        # The verdict may disagree with a stand-in, so what seems to have failed is still handed in.
        stretch = stretch.nan_to_num(posinf=1.0)
    rows = rows[stretch.isfinite()]
    if trial.is_random:
        # Asking for a verdict twice would fit the candidate to the one draw that judges it.
        return trial.images.index_put((rows,), _along(search, rows, stretch[rows]))
    for nudge in _NUDGES:
        trial.verify(rows, _along(search, rows, stretch[rows] * nudge))
        rows = rows[~trial.success[rows] & promising[rows]]
        if not len(rows):
            break
    return trial.adversarial.clone()


def _along(search: Search, rows: Tensor, stretch: Tensor) -> Tensor:
    clean = search.trial.images.index_select(0, rows)
    return clean.lerp_(search.kept.index_select(0, rows), per_sample(stretch)).clamp_(0, 1)


def _sure_lead(search: Search, rows: Tensor, images: Tensor) -> Tensor:
    """The lead or, on a randomised model, the lead that nearly every single draw has."""
    if not search.trial.is_random:
        return search.lead(rows, search.scores(rows, images))
    leads = torch.stack([search.lead(rows, search.scores(rows, images)) for _ in range(_REPEATS)])
    return leads.mean(0) - _DEVIATIONS * math.sqrt(search.attack.options.draws) * leads.std(0)


def _find_crossing(search: Search, rows: Tensor, lead: Callable[[Tensor, Tensor], Tensor], tolerance: float) -> Tensor:
    """The least multiple of each kept perturbation that has a positive lead, by guarded secants. Infinite for none."""
    is_random = search.trial.is_random
    crossing = torch.full_like(search.cost, math.inf)
    asked, stretch = rows, torch.ones_like(crossing[rows])
    low, previous = torch.zeros_like(stretch), torch.zeros_like(stretch)
    previous_lead = search.lead(rows, search.clean_scores[rows])
    for attempt in range(_MOST_TRIES):
        value = lead(rows, _along(search, rows, stretch))
        met = value > 0
        low, high = torch.where(met, low, stretch), torch.where(met, stretch, crossing[rows])
        crossing[rows] = high
        root = stretch - value * (stretch - previous) / (value - previous_lead)
        aim = root * (1 + tolerance / 2)
        inward = torch.where((aim > low) & (aim < high), aim, (low + high) / 2)
        least = stretch * (1 + (0.05 if is_random else tolerance) * 2**attempt)
        outward = torch.maximum(aim.nan_to_num(0.0), least).minimum(stretch * _MOST_GROWTH)
        if is_random:
            done = met
        else:
            close = (high - low <= tolerance * high) | (met & ((stretch - root).abs() <= tolerance * stretch))
            done = torch.where(high.isfinite(), close, search.cost[rows].isinf() & (outward > _ROUNDING))
        going = (~done).nonzero()[:, 0]
        if not len(going):
            break
        state = (rows, low, stretch, value, torch.where(high.isfinite(), inward, outward))
        rows, low, previous, previous_lead, stretch = (item[going] for item in state)
    return crossing[asked]
