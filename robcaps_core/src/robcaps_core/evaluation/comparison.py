"""Whether one accuracy is above another, from the same images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import stdev

import numpy
from numpy.typing import NDArray

from robcaps_core.errors import RobcapsError
from robcaps_core.evaluation.labels import budget_label
from robcaps_core.evaluation.metrics import paired_difference
from robcaps_core.evaluation.result import Result

Budget = float | None


@dataclass(frozen=True)
class Comparison:
    """The first side's accuracy less the second's, as fractions.

    `interval` and `p_value` treat the images as the sample and the trained models as given. How much another
    training would change is in `per_seed`.
    """

    difference: float
    interval: tuple[float, float]  # 95%
    p_value: float  # exact and two-sided
    per_seed: tuple[float, ...]
    images: int  # each counted once, however many seeds saw it

    @property
    def seeds_agree(self) -> bool:
        """Whether every seed has the same side ahead."""
        return all(difference * self.difference > 0 for difference in self.per_seed)

    @property
    def spread(self) -> float | None:
        """The standard deviation of the difference over seeds, given two or more."""
        return stdev(self.per_seed) if len(self.per_seed) > 1 else None


def compare(first: Sequence[Result], second: Sequence[Result], eps: Budget | tuple[Budget, Budget]) -> Comparison:
    """Compare robust accuracy at `eps`, or clean accuracy at None. A pair of budgets gives each side its own.

    Each side has one result for each seed, in the same order. An image is one observation however many seeds saw it:
    its wins and losses are summed, and the test flips the signs of those sums. With one seed that is McNemar's test.
    """
    if not first or len(first) != len(second):
        raise RobcapsError(
            f"A comparison needs one result for each seed on each side, and has {len(first)} and {len(second)}."
        )
    budgets = eps if isinstance(eps, tuple) else (eps, eps)
    leads = []
    for ours, theirs in zip(first, second, strict=True):
        if not same_images(ours, theirs):
            raise RobcapsError("A paired comparison needs the same images. Use one data set, sample count and seed.")
        leads.append(holds(ours, budgets[0]).astype(numpy.int64) - holds(theirs, budgets[1]))
    _, image = numpy.unique(numpy.concatenate([result.records.index for result in first]), return_inverse=True)
    net = numpy.bincount(image, numpy.concatenate(leads)).astype(numpy.int64)
    difference, low, high = paired_difference(net, numpy.bincount(image))
    per_seed = tuple(float(lead.mean()) for lead in leads)
    return Comparison(difference or 0.0, (low, high), sign_flip_test(net), per_seed, len(net))


def same_images(first: Result, second: Result) -> bool:
    return (
        first.dataset["samples_sha256"] == second.dataset["samples_sha256"]
        and numpy.array_equal(first.records.index, second.records.index)
        and numpy.array_equal(first.records.label, second.records.label)
    )


def holds(result: Result, eps: Budget) -> NDArray[numpy.bool_]:
    """The samples that are correct when clean, or that survive a budget which the result settles."""
    if eps is None:
        return result.records.correct
    for point in result.points:
        if math.isclose(point.eps, eps, rel_tol=1e-6):
            return result.records.survives(point.eps)
    if result.attack.get("minimises") and 0 <= eps < math.inf:
        return result.records.survives(eps)
    measured = ", ".join(budget_label(point.eps) for point in result.points) or "none"
    raise RobcapsError(f"A result was not measured at the budget {eps:.6g}. Its budgets are: {measured}.")


def sign_flip_test(net: NDArray[numpy.int64]) -> float:
    """The chance of a sum at least this far from 0, if each of these whole numbers took its sign from a fair coin."""
    lesser = int(min(net[net > 0].sum(), -net[net < 0].sum()))
    chances = numpy.ones(1)  # of each total of the numbers that come up positive, as far as `lesser`
    for size, count in zip(*numpy.unique(numpy.abs(net[net != 0]), return_counts=True), strict=True):
        heads = numpy.arange(1, count + 1)
        ways = numpy.concatenate([[0.0], numpy.log((count + 1 - heads) / heads).cumsum()])
        of_size = numpy.zeros(size * count + 1)
        of_size[::size] = numpy.exp(ways - count * math.log(2))
        chances = numpy.convolve(chances, of_size[: lesser + 1])[: lesser + 1]
    return min(1.0, 2 * float(chances.sum()))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjustment: acting on those below a level errs anywhere in the family with at most that chance."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[place]))
        adjusted[place] = highest
    return adjusted
