"""Picking cells by their labels, and reading one figure from them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from robcaps_core.evaluation.compendium import Cell
from robcaps_core.evaluation.result import Result
from robcaps_core.evaluation.transfer_result import Transfer

Selector = Mapping[str, Any]

LABELS = ("model", "routing", "defence", "dataset", "test", "attack")
AXES = ("block", *LABELS)
CLEAN, ACCURACY, SUCCESS, CROSSOVER = "clean-accuracy", "accuracy", "success-rate", "crossover"


def matches(selector: Selector, block: str, labels: Mapping[str, str]) -> bool:
    """An axis that the selector leaves out matches anything, and a list matches any of its labels."""
    own = {"block": block, **labels}
    wanted = ((axis, selector[axis]) for axis in AXES if axis in selector)
    return all(own[axis] in label if isinstance(label, list) else own[axis] == label for axis, label in wanted)


def chosen(selector: Selector, cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if matches(selector, cell.block, cell.labels)]


def finished(selector: Selector, cells: Sequence[Cell]) -> dict[int, Cell]:
    """One cell for each seed."""
    return {cell.seed: cell for cell in chosen(selector, cells) if cell.outcome is not None}


def results(selector: Selector, cells: Sequence[Cell]) -> dict[int, Result]:
    found = finished(selector, cells).items()
    return {seed: cell.outcome for seed, cell in found if isinstance(cell.outcome, Result)}


@dataclass(frozen=True)
class Reading:
    value: float
    is_share: bool
    images: int


def budget_of(selector: Selector, result: Result) -> float | None:
    """The selector's, else the result's only one. None stands for clean images."""
    if not result.attack or selector.get("figure") == CLEAN:
        return None
    return float(selector["eps"]) if "eps" in selector else result.points[-1].eps


def read(selector: Selector, outcome: Result | Transfer) -> Reading | None:
    """None where the outcome has no such figure."""
    figure = selector.get("figure", ACCURACY)
    if isinstance(outcome, Transfer):
        return _of_transfer(selector, outcome, figure)
    if figure not in (CLEAN, ACCURACY, SUCCESS):
        finding = next((item for item in outcome.findings if item.name == figure and not item.axis), None)
        return (
            Reading(finding.value, finding.is_share, outcome.samples) if finding and finding.value is not None else None
        )
    if (budget := budget_of(selector, outcome)) is None:
        return None if figure == SUCCESS else Reading(outcome.clean_accuracy, True, outcome.samples)
    point = next((point for point in outcome.points if math.isclose(point.eps, budget, rel_tol=1e-6)), None)
    value = None if point is None else point.success_rate if figure == SUCCESS else point.robust_accuracy
    return None if value is None else Reading(value, True, outcome.samples)


def _of_transfer(selector: Selector, transfer: Transfer, figure: str) -> Reading | None:
    source, target, budget = selector["source"], selector["target"], selector.get("eps", transfer.budgets[-1])
    if source not in transfer.sources or not any(math.isclose(own, budget, rel_tol=1e-6) for own in transfer.budgets):
        return None
    measured = getattr(transfer.cell(source, target, budget), figure.replace("-", "_"), None)
    value = transfer.clean[target].clean_accuracy if figure == CLEAN else measured and measured.value
    return None if value is None else Reading(value, True, transfer.clean[target].samples)
