"""Accuracy, success rate and distortion, with their intervals."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

import numpy
from numpy.typing import NDArray

from robcaps_core.interfaces.metric import Figure, Finding, Metric, Records

_Z = NormalDist().inv_cdf(0.975)


def proportion(outcomes: NDArray[numpy.bool_]) -> Figure:
    """The share of true outcomes, with its 95% Wilson score interval."""
    return _wilson(int(outcomes.sum()), len(outcomes))


def _wilson(hits: float, count: int) -> Figure:
    if not count:
        return Figure(None, 0.0, 1.0)
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return Figure(hits / count, centre - reach if hits else 0.0, centre + reach if hits < count else 1.0)


def paired_difference(net: NDArray[numpy.int64], trials: NDArray[numpy.int64]) -> Figure:
    """The difference of two paired shares, from each image's wins less losses in its number of trials.

    The 95% interval is Agresti and Min's, which adds half an image of each of the four kinds. An image is the unit,
    so trials that repeat one another do not narrow it.
    """
    usual = float(trials.mean())
    total = trials.sum() + 2 * usual
    centre = float(net.sum() / total)
    scatter = ((net - centre * trials) ** 2).sum() + usual**2 * (1 + 2 * centre**2)
    reach = _Z * float(math.sqrt(scatter) / total)
    return Figure(float(net.sum() / trials.sum()), max(-1.0, centre - reach), min(1.0, centre + reach))


def averaged(figures: Sequence[Figure]) -> Figure:
    """The mean over seeds. Seeds may share their images, so the interval is the mean one and no narrower."""
    values, lows, highs = zip(*figures, strict=True)
    return Figure(None if None in values else fmean(values), fmean(lows), fmean(highs))


def mean(values: NDArray[numpy.float64]) -> Figure:
    """The mean, with its 95% normal interval."""
    if not len(values):
        return Figure(None, -math.inf, math.inf)
    centre = float(values.mean())
    reach = _Z * float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else math.inf
    return Figure(centre, centre - reach, centre + reach)


def median(values: NDArray[numpy.float64]) -> Figure:
    """The median, with a 95% interval from the order statistics, so that values may be infinite."""
    if not len(values):
        return Figure(None, -math.inf, math.inf)
    ordered = [-math.inf, *numpy.sort(values).tolist(), math.inf]
    rank = max(0, math.floor((len(values) + 1 - _Z * math.sqrt(len(values))) / 2))
    return Figure(float(numpy.median(values)), ordered[rank], ordered[-1 - rank])


def area_under_roc(positives: NDArray[numpy.float64], negatives: NDArray[numpy.float64]) -> Figure:
    """The chance that a positive outscores a negative, with a tie as a half.

    Its variance is at most that of a share of the smaller group (van Dantzig), so the interval is Wilson's for that.
    """
    if not len(positives) or not len(negatives):
        return Figure(None, 0.0, 1.0)
    ordered = numpy.sort(negatives)
    beaten = numpy.searchsorted(ordered, positives, "left") + numpy.searchsorted(ordered, positives, "right")
    count = min(len(positives), len(negatives))
    return _wilson(float(beaten.mean()) / (2 * len(negatives)) * count, count)


def distortion(records: Records) -> list[Finding]:
    """Over the correct samples. The median counts a failure as infinite; the mean is over the successes."""
    distances = records.distance[records.correct]
    fooled = numpy.isfinite(distances)
    return [
        Finding.of("median-distortion", median(distances)),
        Finding.of("mean-distortion", mean(distances[fooled])),
        Finding.of("fooling-rate", proportion(fooled), is_share=True),
    ]


class CleanAccuracy(Metric):
    def measure(self, records: Records, budget: float) -> Figure:
        return proportion(records.correct)


class RobustAccuracy(Metric):
    def measure(self, records: Records, budget: float) -> Figure:
        return proportion(records.survives(budget))


class SuccessRate(Metric):
    def measure(self, records: Records, budget: float) -> Figure:
        return proportion(~records.survives(budget)[records.correct])
