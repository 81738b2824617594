"""A study's own tables and plots, from its cells."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from robcaps.study.selection import CLEAN, CROSSOVER, LABELS, Reading, Selector, chosen, finished, read, results
from robcaps_core.evaluation.compendium import Cell, Plot, Table
from robcaps_core.evaluation.labels import budget_label
from robcaps_core.evaluation.transfer_result import Transfer

BLANK = "–"


def make_table(declared: Mapping[str, Any], cells: Sequence[Cell]) -> Table:
    rows, readings = [], []
    for label, selectors, figures in zip(declared["rows"], declared["entries"], declared["published"], strict=True):
        entries = [_entry(selector, cells) for selector in selectors]
        readings += [of_seeds for _, of_seeds in entries if of_seeds]
        pairs = zip(entries, figures, strict=True)
        rows.append([label, *(f"{text} [{figure}]" if figure else text for (text, _), figure in pairs)])
    has_published = any(itertools.chain.from_iterable(declared["published"]))
    parts = [declared["caption"], _basis(readings), "Published figures are in brackets." if has_published else ""]
    return Table(declared["title"], " ".join(filter(None, parts)), ["", *declared["columns"]], rows)


def make_plot(declared: Mapping[str, Any], cells: Sequence[Cell]) -> Plot | None:
    drawn = [cell for selector in declared["where"] for cell in chosen(selector, cells) if cell.outcome is not None]
    return Plot(declared["title"], declared["caption"], drawn) if drawn else None


def summary_tables(cells: Sequence[Cell]) -> list[Table]:
    """For a study that declares no tables: each block's accuracies, with a row for each model and budget."""
    tables = []
    for block in dict.fromkeys(cell.block for cell in cells):
        repeats: dict[tuple[str, ...], list[Cell]] = defaultdict(list)
        for cell in cells:
            if cell.block == block and cell.outcome is not None:
                repeats[tuple(cell.labels[axis] for axis in LABELS)].append(cell)
        found = [(labels, *line) for labels, same in repeats.items() for line in _lines(same)]
        shown = [place for place in range(len(LABELS)) if len({labels[place] for labels, *_ in found}) > 1]
        shown = shown or [LABELS.index("attack")]
        rows = [
            [*(labels[place] or BLANK for place in shown), what, *(_mean(item) if item else BLANK for item in figures)]
            for labels, what, *figures in found
        ]
        columns = [*(LABELS[place].capitalize() for place in shown), "Budget", "Clean", "Robust"]
        tables += [Table(block, _basis([clean for _, _, clean, _ in found]), columns, rows)] if rows else []
    return tables


def _lines(repeats: Sequence[Cell]) -> Iterator[tuple[str, list[Reading], list[Reading]]]:
    """Each budget, or each pair of a transfer, with its clean and its attacked accuracy at every seed."""
    first, places = repeats[0].outcome, {}
    if isinstance(first, Transfer):
        for budget, source, target in itertools.product(first.budgets, first.sources, first.names):
            where = {"eps": budget, "source": source, "target": target}
            places[f"{first.budget_title(budget)}, {source} → {target}"] = where
    elif first is not None:
        places = {budget_label(point.eps): {"eps": point.eps} for point in first.points}
    for label, where in places.items():
        yield label, _readings(where | {"figure": CLEAN}, repeats), _readings(where, repeats)
    if not places:
        yield BLANK, _readings({}, repeats), []


def _readings(selector: Selector, cells: Iterable[Cell]) -> list[Reading]:
    return [reading for cell in cells if cell.outcome and (reading := read(selector, cell.outcome))]


def _entry(selector: Selector, cells: Sequence[Cell]) -> tuple[str, list[Reading]]:
    done = finished(selector, cells)
    if not done:
        return next((cell.status for cell in chosen(selector, cells)), BLANK), []
    if selector.get("figure") == CROSSOVER:
        return _crossover(selector, cells), []
    readings = _readings(selector, done.values())
    return (_mean(readings) if readings else BLANK), readings


def _mean(readings: Sequence[Reading]) -> str:
    is_share = readings[0].is_share
    values = [reading.value * (100 if is_share else 1) for reading in readings]
    form = ".1f" if is_share else ".3g"
    spread = f" ± {stdev(values):{form}}" if len(values) > 1 else ""
    return f"{fmean(values):{form}}{'%' if is_share else ''}{spread}"


def _basis(readings: Sequence[Sequence[Reading]]) -> str:
    if not readings:
        return ""
    images, seeds = _span([of_seeds[0].images for of_seeds in readings]), _span(list(map(len, readings)))
    return f"Over {images} images, " + ("at one seed." if seeds == "1" else f"mean ± deviation of {seeds} seeds.")


def _span(counts: Sequence[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def _crossover(selector: Selector, cells: Sequence[Cell]) -> str:
    """The budget at which this model's mean curve first falls below the other's, by linear interpolation."""
    ours, theirs = results(selector, cells), results({**selector, "model": selector["against"]}, cells)
    pairs = [(ours[seed], theirs[seed]) for seed in ours if seed in theirs]
    if not pairs:
        return BLANK
    budgets = sorted({point.eps for point in pairs[0][0].points} & {point.eps for point in pairs[0][1].points} | {0.0})
    leads = [
        fmean(float(one.records.survives(eps).mean() - other.records.survives(eps).mean()) for one, other in pairs)
        for eps in budgets
    ]
    return crossing(budgets, leads)


def crossing(budgets: Sequence[float], leads: Sequence[float]) -> str:
    ahead = next((place for place, lead in enumerate(leads) if lead > 0), None)
    if ahead is None:
        return "never ahead"
    for place in range(ahead + 1, len(leads)):
        if leads[place] < 0:
            share = leads[place - 1] / (leads[place - 1] - leads[place])
            return f"{budgets[place - 1] + share * (budgets[place] - budgets[place - 1]):.3g}"
    return f"none up to {budgets[-1]:g}"
