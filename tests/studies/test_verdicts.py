"""The rule behind a verdict, and a table's figures, on results whose every sample is chosen."""

import math
from dataclasses import replace

import numpy
import pytest

from robcaps.study.claims import make_verdicts, overall
from robcaps.study.tables import crossing, make_table
from robcaps_core.evaluation.compendium import Cell
from robcaps_core.evaluation.result import Point, Result
from robcaps_core.interfaces.metric import Records

IMAGES = 1000


def cell(model, seed, robust, clean=900, weights=None):
    """The first `clean` images are correct, and the first `robust` survive."""
    index, zeros = numpy.arange(IMAGES), numpy.zeros(IMAGES, dtype=numpy.int64)
    fooled_at = numpy.where(index < robust, math.inf, numpy.where(index < clean, 0.1, 0.0))
    records = Records(index, zeros, zeros - 1, (index >= clean).astype(numpy.int64), fooled_at, fooled_at, zeros)
    described = {"weights_sha256": weights or f"{model}{seed}"}
    result = Result(
        described, [], {"samples_sha256": ""}, {"name": "pgd"}, [Point.measure(records, 0.1)], [], {}, records
    )
    labels = {"model": model, "routing": "", "defence": "", "dataset": "d", "test": "d", "attack": "pgd"}
    return Cell("b", labels, seed, outcome=result)


def verdict(first, second, *, published=90.0, bound=None, untestable="", **of_second):
    cells = [cell("a", seed, robust) for seed, robust in enumerate(first)]
    cells += [cell("b", seed, robust, **of_second) for seed, robust in enumerate(second)]
    pair = {"label": "", "first": {"model": "a"}, "second": {"model": "b"}} | (bound or {"above": 0})
    claim = {"title": "", "caption": "", "untestable": untestable, "compare": [pair]}
    known = [{"where": {"model": "a"}, "accuracy": published}] if published else []
    return make_verdicts([claim], known, cells)[0].rows[0][1]


AHEAD, BEHIND = [600, 610, 590], [500, 500, 500]


@pytest.mark.parametrize(
    ("expected", "arguments", "keywords"),
    [
        ("held", (AHEAD, BEHIND), {}),
        ("not held", (BEHIND, AHEAD), {}),
        ("inconclusive", (AHEAD[:2], BEHIND[:2]), {}),
        ("inconclusive", (AHEAD, BEHIND), {"weights": "the same at each seed"}),
        ("held", (AHEAD, BEHIND), {"published": 91.9}),
        ("inconclusive", (AHEAD, BEHIND), {"published": 92.1}),
        ("inconclusive", (BEHIND, AHEAD), {"published": 87.9}),
        ("inconclusive", (AHEAD, BEHIND), {"published": None}),
        ("inconclusive", (AHEAD, BEHIND), {"clean": 800}),
        ("inconclusive", ([501, 501, 501], BEHIND), {}),
        ("inconclusive", ([505, 505, 505], BEHIND), {}),  # the interval clears 0, and p is 0.0625
        ("inconclusive", ([700, 700, 490], BEHIND), {}),
        ("held", ([501, 501, 501], BEHIND), {"bound": {"below": 2}}),
        ("not held", (AHEAD, BEHIND), {"bound": {"below": 2}}),
        ("not tested", (AHEAD, []), {}),
        ("not tested", (AHEAD, BEHIND), {"untestable": "Other masks."}),
    ],
)
def test_the_rule(expected, arguments, keywords):
    assert verdict(*arguments, **keywords) == expected


def test_a_claim_needs_all_its_comparisons():
    assert overall(["held", "not tested"]) == "inconclusive"
    assert overall(["held", "inconclusive", "not held"]) == "not held"


def test_a_table_gives_the_mean_and_deviation_beside_the_published_figure():
    cells = [cell("a", seed, robust) for seed, robust in enumerate(AHEAD)]
    cells += [Cell("b", cells[0].labels | {"model": "b"}, 0, "not run")]
    entries = [[{"model": "a", "eps": 0.1}, {"model": "a", "figure": "success-rate"}, {"model": "b"}, {"model": "c"}]]
    declared = {"title": "", "caption": "", "rows": ["r"], "columns": "1234", "entries": entries}
    table = make_table(declared | {"published": [["61%", "", "5%", ""]]}, cells)
    assert table.rows == [["r", "60.0% ± 1.0 [61%]", "33.3% ± 1.1", "not run [5%]", "–"]]


@pytest.mark.parametrize(
    ("leads", "expected"),
    [([0.1, 0.3, -0.1], "0.0175"), ([0, 0.2, 0], "none up to 0.02"), ([0, -0.1, -0.2], "never ahead")],
)
def test_the_crossover_is_interpolated(leads, expected):
    assert crossing([0, 0.01, 0.02], leads) == expected


@pytest.mark.parametrize(
    ("clean", "flags", "expected"),
    [
        (700, [], "held"),
        (100, ["near-chance: 10%"], "inconclusive"),
        (700, ["zero-gradients: 90"], "inconclusive"),
        (700, ["masked-gradients: bridged"], "held"),
    ],
)
def test_a_defence_that_collapsed_or_defeated_the_attack_has_not_helped(clean, flags, expected):
    cells = [cell("a", seed, 0) for seed in range(3)]
    for seed in range(3):
        plain = cell("b", seed, 100, clean)
        outcome = replace(plain.outcome, defence=[{"name": "pgd-at"}], flags=flags)
        cells.append(replace(plain, labels=plain.labels | {"defence": "pgd-at"}, outcome=outcome))
    pair = {"label": "", "first": {"model": "b"}, "second": {"model": "a"}, "above": 0}
    claim = {"title": "", "caption": "", "untestable": "", "compare": [pair]}
    assert make_verdicts([claim], [{"where": {"model": "a"}, "accuracy": 90}], cells)[0].rows[0][1] == expected
