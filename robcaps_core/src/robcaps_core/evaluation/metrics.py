"""Accuracy and success rate, with Wilson intervals."""

import math
from statistics import NormalDist

import numpy
from numpy.typing import NDArray

from robcaps_core.interfaces.metric import Figure, Metric, Records

_Z = NormalDist().inv_cdf(0.975)


def proportion(outcomes: NDArray[numpy.bool_]) -> Figure:
    """The share of true outcomes, with its 95% Wilson score interval."""
    count, hits = len(outcomes), int(outcomes.sum())
    if not count:
        return Figure(None, 0.0, 1.0)
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return Figure(hits / count, centre - reach if hits else 0.0, centre + reach if hits < count else 1.0)


class CleanAccuracy(Metric):
    def measure(self, records: Records, budget: float) -> Figure:
        return proportion(records.correct)


class RobustAccuracy(Metric):
    def measure(self, records: Records, budget: float) -> Figure:
        return proportion(records.survives(budget))


class SuccessRate(Metric):
    def measure(self, records: Records, budget: float) -> Figure:
        return proportion(~records.survives(budget)[records.correct])
