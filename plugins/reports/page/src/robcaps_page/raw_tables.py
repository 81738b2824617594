"""Every figure at full precision, one to a row, for other programs to read."""

from collections.abc import Iterator, Mapping, Sequence

from robcaps_core import Result, Transfer
from robcaps_core.evaluation.compendium import Cell
from robcaps_core.evaluation.metrics import proportion
from robcaps_core.evaluation.transfer_result import FIGURES
from robcaps_page.caveats import flags_of
from robcaps_page.contests import Contest

_LABELS = ("model", "routing", "defence", "dataset", "test", "attack")
_WHICH = ("block", *_LABELS, "seed")

Lines = Iterator[Sequence[object]]


def raw_tables(cells: Sequence[Cell], contests: Mapping[str, Sequence[Contest]]) -> dict[str, list[Sequence[object]]]:
    """By name, those that have more than their headings."""
    tables = {
        "cells": _cells(cells),
        "accuracy": _accuracy(cells),
        "comparisons": _comparisons(contests),
        "findings": _findings(cells),
        "transfer": _transfer(cells),
    }
    return {name: lines for name, table in tables.items() if len(lines := list(table)) > 1}


def _which(cell: Cell) -> list[object]:
    return [cell.block, *(cell.labels.get(key, "") for key in _LABELS), cell.seed]


def _cells(cells: Sequence[Cell]) -> Lines:
    yield [*_WHICH, "status", "reason", "flags"]
    yield from ([*_which(cell), cell.status, cell.reason, " | ".join(flags_of(cell))] for cell in cells)


def _accuracy(cells: Sequence[Cell]) -> Lines:
    yield [*_WHICH, "samples", "threat", "eps", "accuracy", "low", "high", "success_rate"]
    for cell in cells:
        if isinstance(result := cell.outcome, Result):
            which = [*_which(cell), result.samples, result.attack.get("threat")]
            yield [*which, None, *proportion(result.records.correct), None]
            for point in result.points:
                yield [*which, point.eps, point.robust_accuracy, *point.interval, point.success_rate]


def _comparisons(contests: Mapping[str, Sequence[Contest]]) -> Lines:
    yield [
        *(
            "block",
            "test",
            "attack",
            "threat",
            "eps",
            "ahead",
            "behind",
            "images",
            "seeds",
            "difference",
            "low",
            "high",
        ),
        *("least_seed", "greatest_seed", "seed_deviation", "p_value", "adjusted_p_value", "verdict"),
    ]
    for block, held in contests.items():
        for match in (match for contest in held for match in contest.matches):
            ahead, found = match.ahead, match.comparison
            yield [
                *(block, ahead.data, ahead.attack, ahead.first.attack.get("threat"), match.eps),
                *(
                    ahead.model,
                    match.behind.model,
                    found.images,
                    len(found.per_seed),
                    found.difference,
                    *found.interval,
                ),
                *(min(found.per_seed), max(found.per_seed), found.spread, found.p_value, match.adjusted, match.verdict),
            ]


def _findings(cells: Sequence[Cell]) -> Lines:
    yield [*_WHICH, "finding", "axis", "at", "value", "low", "high"]
    for cell in cells:
        for item in cell.outcome.findings if isinstance(cell.outcome, Result) else ():
            yield [*_which(cell), item.name, item.axis, item.at, item.value, *item.interval]


def _transfer(cells: Sequence[Cell]) -> Lines:
    yield [*_WHICH, "eps", "source", "target", *(name + end for name in FIGURES for end in ("", "_low", "_high"))]
    for cell in cells:
        if isinstance(matrix := cell.outcome, Transfer):
            for eps, source, target in (
                (e, s, t) for e in matrix.budgets for s in matrix.sources for t in matrix.names
            ):
                found = matrix.cell(source, target, eps)
                yield [*_which(cell), eps, source, target, *(item for name in FIGURES for item in getattr(found, name))]
