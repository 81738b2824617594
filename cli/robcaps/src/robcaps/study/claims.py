"""Verdicts on a study's claims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from robcaps.study.selection import Selector, budget_of, finished, matches, read, results
from robcaps.study.tables import BLANK
from robcaps_core.evaluation.comparison import Comparison, compare, same_images
from robcaps_core.evaluation.compendium import Cell, Table
from robcaps_core.evaluation.result import Result

HELD, NOT_HELD, INCONCLUSIVE, NOT_TESTED = "held", "not held", "inconclusive", "not tested"
FEWEST_SEEDS = 3
MOST_POINTS_OFF = 2.0
_LEVEL = 0.05
_OVERSTATING = ("seen-in-training", "short-reach", "zero-gradients", "non-finite-gradients", "unbounded-survivors")
_RULE = (
    f"A verdict needs {FEWEST_SEEDS} seeds, and clean accuracy within {MOST_POINTS_OFF:g} points of the published one. "
    "It then needs the paired 95% interval, and every seed, on one side of the claim's bound."
)

Declared = Mapping[str, Any]


@dataclass(frozen=True)
class _Evidence:
    verdict: str
    why: str
    figures: Sequence[str] = (BLANK,) * 4


def make_verdicts(claims: Sequence[Declared], published: Sequence[Declared], cells: Sequence[Cell]) -> list[Table]:
    """One table of the claims, and one of the comparisons behind them."""
    summary, details = [], []
    for claim in claims:
        evidence = [_weigh(pair, published, cells) for pair in claim["compare"]]
        if claim["untestable"]:
            evidence = [_Evidence(NOT_TESTED, claim["untestable"], item.figures) for item in evidence]
        verdict = overall([item.verdict for item in evidence])
        summary.append([claim["title"], verdict, " ".join(filter(None, [claim["untestable"], claim["caption"]]))])
        details += [
            [claim["title"], pair["label"], *item.figures, item.verdict, "" if claim["untestable"] else item.why]
            for pair, item in zip(claim["compare"], evidence, strict=True)
        ]
    columns = ["Claim", "Comparison", "First", "Second", "Difference in points", "p", "Verdict", "Why"]
    caption = (
        "Accuracy on the same images. The difference is the first's less the second's, with its deviation over any "
        "seeds and its 95% interval."
    )
    tables = [
        Table("Claims", _RULE, ["Claim", "Verdict", "Note"], summary),
        Table("Evidence", caption, columns, details),
    ]
    return [table for table in tables if table.rows]


def overall(verdicts: Sequence[str]) -> str:
    """One firm counterexample refutes a claim. It holds only if every comparison does."""
    if NOT_HELD in verdicts:
        return NOT_HELD
    return NOT_TESTED if set(verdicts) <= {NOT_TESTED} else HELD if set(verdicts) == {HELD} else INCONCLUSIVE


def _weigh(pair: Declared, published: Sequence[Declared], cells: Sequence[Cell]) -> _Evidence:
    selectors = pair["first"], pair["second"]
    ours, theirs = (results(selector, cells) for selector in selectors)
    seeds = [seed for seed in ours if seed in theirs]
    if not seeds:
        return _Evidence(NOT_TESTED, "Not measured.")
    sides = [ours[seed] for seed in seeds], [theirs[seed] for seed in seeds]
    readings = [[read(selector, result) for result in side] for selector, side in zip(selectors, sides, strict=True)]
    if not all(map(all, readings)):
        return _Evidence(NOT_TESTED, "Not measured at this budget.")
    if not all(map(same_images, *sides)):
        return _Evidence(NOT_TESTED, "The two were measured on different images.")
    found = compare(*sides, (budget_of(selectors[0], sides[0][0]), budget_of(selectors[1], sides[1][0])))
    low, high = (100 * end for end in found.interval)
    figures = [f"{fmean(reading.value for reading in side if reading):.1%}" for side in readings]
    spread = "" if found.spread is None else f" ± {100 * found.spread:.1f}"
    figures += [f"{100 * found.difference:+.1f}{spread} ({low:+.1f} to {high:+.1f})", f"{found.p_value:.2g}"]
    # A model that brings its own weights is the same at every seed.
    trainings = min(len({result.model["weights_sha256"] for result in side}) for side in sides)
    doubts = [f"{trainings} of {FEWEST_SEEDS} seeds."] if trainings < FEWEST_SEEDS else []
    doubts += _accuracy_doubts(selectors, seeds, published, cells)
    doubts += _flag_doubts(sides)
    return _Evidence(INCONCLUSIVE, " ".join(doubts), figures) if doubts else _Evidence(*_judge(found, pair), figures)


def _judge(found: Comparison, pair: Declared) -> tuple[str, str]:
    # The interval takes the trained models as given, so each seed must agree with it as well.
    points = [100 * difference for difference in (*found.interval, *found.per_seed)]
    above, below = pair.get("above", -float("inf")), pair.get("below", float("inf"))
    if 0 in (above, below) and found.p_value >= _LEVEL:  # the interval is approximate, and the test exact
        return INCONCLUSIVE, "The paired test does not show a difference."
    if above < min(points) and max(points) < below:
        return HELD, ""
    if max(points) <= above or min(points) >= below:
        return NOT_HELD, ""
    return INCONCLUSIVE, "The interval, or the seeds, lie on both sides of the bound."


def _flag_doubts(sides: Sequence[Sequence[Result]]) -> list[str]:
    doubts = []
    for name, side in zip(("first", "second"), sides, strict=True):
        raised = {flag.partition(":")[0] for result in side for flag in result.flags}
        # No published accuracy bounds a defended model, and one that always names one class beats a broken rival.
        if "near-chance" in raised and side[0].defence:
            doubts.append(f"The {name} is defended, and near chance on clean images.")
        doubts += [f"The {name} is flagged {flag}." for flag in _OVERSTATING if flag in raised]
    return doubts


def _accuracy_doubts(
    selectors: Sequence[Selector], seeds: Sequence[int], published: Sequence[Declared], cells: Sequence[Cell]
) -> list[str]:
    sides = [finished(selector, cells)[seeds[0]] for selector in selectors]
    targets = [
        next((entry["accuracy"] for entry in published if matches(entry["where"], side.block, side.labels)), None)
        for side in sides
    ]
    if not any(targets):
        return ["No clean accuracy is published."]
    doubts = []
    for name, side, own, other in zip(("first", "second"), sides, targets, reversed(targets), strict=True):
        measured = _clean_accuracy(side, seeds, cells)
        if own is None and side.labels["defence"]:
            continue  # a defence is expected to cost accuracy
        if measured is None:
            doubts.append(f"The clean accuracy of the {name} was not measured.")
        elif own is not None and abs(measured - own) > MOST_POINTS_OFF:
            doubts.append(f"The {name} has {measured:.1f}% clean, against {own:g}% published.")
        elif own is None and measured < other - MOST_POINTS_OFF:
            # Beating a badly trained rival shows nothing.
            doubts.append(f"The {name} has {measured:.1f}% clean, against its rival's {other:g}% published.")
    return doubts


def _clean_accuracy(side: Cell, seeds: Sequence[int], cells: Sequence[Cell]) -> float | None:
    """In percent, on the test split of the model's own data set, from the cells with the most images."""
    same_model = {axis: side.labels[axis] for axis in ("model", "routing", "defence", "dataset")}
    plain = same_model | {"test": side.labels["dataset"]}
    weights = {_weights(cell) for cell in cells if cell.block == side.block and cell.labels == side.labels}
    measured = [
        cell for cell in cells if matches(plain, cell.block, cell.labels) and _weights(cell) in weights - {None}
    ]
    accuracies = []
    for seed in seeds:
        of_seed = [cell.outcome for cell in measured if cell.seed == seed and isinstance(cell.outcome, Result)]
        if not of_seed:
            return None
        accuracies.append(max(of_seed, key=lambda result: result.samples).clean_accuracy)
    return 100 * fmean(accuracies)


def _weights(cell: Cell) -> str | None:
    return cell.outcome.model["weights_sha256"] if isinstance(cell.outcome, Result) else None
