"""What every metric promises. Every result holds every metric, so one must cope with any records."""

import json
import math

import numpy

from robcaps.plugin_kit.contracts.check import Rules, require
from robcaps_core import Choice, Figure, Records
from robcaps_core.plugins.registry import registry

CHECKS = Rules()

_BUDGET = 0.1
# Where each sample is fooled: 0 is a clean error, and infinity a survivor.
_CASES = {
    "mixed": [0.05, 0, math.inf, 0.1, 0.2, math.inf, 0.05, 0, 0.2, 0.1, math.inf],
    "all survive": [math.inf] * 4,
    "none survive": [0.05] * 4,
    "none correct": [0.0] * 4,
    "one sample": [0.1],
}


def _records(case: str, step: int = 1) -> Records:
    fooled_at = numpy.array(_CASES[case], dtype=float)[::step]
    index = numpy.arange(len(fooled_at))[::step]
    label, wrong = index % 3, (index + 1) % 3
    prediction, fooled_as = numpy.where(fooled_at > 0, label, wrong), numpy.where(fooled_at < math.inf, wrong, -1)
    return Records(index, label, numpy.full_like(index, -1), prediction, fooled_at, 0.9 * fooled_at, fooled_as)


def _measure(choice: Choice, records: Records, budget: float = _BUDGET) -> Figure:
    figure = registry().create("metric", choice).measure(records, budget)
    require(isinstance(figure, Figure), "`measure` must return a `robcaps.Figure`, as `robcaps.proportion` does.")
    return figure


@CHECKS.rule(
    "Give Python floats, and None for a value or bound that no sample bears on: JSON has no NaN or infinity.",
    [(case,) for case in _CASES],
)
def gives_a_figure_that_can_be_stored(choice: Choice, case: str) -> None:
    for budget in (0.0, _BUDGET):
        figure = _measure(choice, _records(case), budget)
        json.dumps(figure, allow_nan=False)
        known = [number for number in (figure.low, figure.value, figure.high) if number is not None]
        require(known == sorted(known), f"{figure} lies outside its interval. The order is value, low, high.")


@CHECKS.rule("")
def only_reads_the_records(choice: Choice) -> None:
    _measure(choice, records := _records("mixed"))
    require(
        records.to_dict() == _records("mixed").to_dict(),
        "It changed the records, which the other metrics and the result share. Work on copies.",
    )


@CHECKS.rule("")
def ignores_the_order_of_the_samples(choice: Choice) -> None:
    forwards, backwards = (_measure(choice, _records("mixed", step)).value for step in (1, -1))
    require(
        forwards == backwards or (forwards and backwards and math.isclose(forwards, backwards)),
        "Its value depends on the order of the samples, which is a shuffle, or on chance. Treat all samples alike.",
    )
