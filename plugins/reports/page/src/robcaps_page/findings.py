"""Figures beyond accuracy: distortion, accuracy along each affine transform, detection and the like."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from robcaps_core import Figure, Finding
from robcaps_core.evaluation.labels import budget_label, words
from robcaps_core.evaluation.metrics import averaged
from robcaps_figures.charts import Curve, LineChart, Points
from robcaps_page.accuracy import Palette, basis, flag_note, panels, title
from robcaps_page.parts import Entry, Picture, Pictures, Sheet
from robcaps_page.series import Results, grouped, threat
from robcaps_page.wording import NOTHING, measured, reading


@dataclass(frozen=True)
class Found:
    """One finding of one series, over its seeds."""

    series: Results
    finding: Finding  # the first seed's
    seeds: list[Figure]

    def entry(self) -> Entry:
        return measured(self.seeds, is_share=self.finding.is_share)


def finding_figures(series: Sequence[Results], palette: Palette) -> list[Pictures]:
    curves = {item: on_curves for item in series if (on_curves := list(filter(_is_drawn, _found(item))))}
    pictures = []
    for shown in panels(list(curves), most=4):
        along = grouped((found for item in shown for found in curves[item]), lambda found: found.finding.axis)
        for axis, on_axis in along.items():
            for name, lines in _charts(on_axis, palette):
                chart = LineChart(title(shown), axis, name, lines)
                pictures.append(Picture(f"{name}: {chart.title}, by {axis}", chart.figure))
    return [Pictures(pictures, f"Measured {basis(list(curves))}.", "Findings")] if pictures else []


def finding_sheets(series: Sequence[Results]) -> Iterator[Sheet]:
    found = {item: _found(item) for item in series}
    single = {item: {one.finding.name: one for one in found[item] if not one.finding.axis} for item in series}
    alike = grouped(
        (item for item in series if single[item]),
        lambda item: (item.data, threat(item) if item.first.attack.get("minimises") else ""),
    )
    for (data, norm), group in alike.items():
        heads = {name: _heading(one.finding) for item in group for name, one in single[item].items()}
        rows = [
            [
                item.marked,
                item.attack or NOTHING,
                *(one.entry() if (one := single[item].get(name)) else NOTHING for name in heads),
            ]
            for item in group
        ]
        caption = _caption(group, rows) + (
            " The median counts a failure as infinite, and the mean is over the successes." if norm else ""
        )
        name = f"{norm} distortion on {data}" if norm else f"Findings on {data}"
        yield Sheet(name, caption, ["Model", "Attack", *heads.values()], rows)
    on_axes = (one for item in series for one in found[item] if one.finding.axis)
    for (data, axis), on_axis in grouped(on_axes, lambda one: (one.series.data, one.finding.axis)).items():
        yield _along(f"Findings on {data}: {axis}", on_axis)


def _along(name: str, on_axis: Sequence[Found]) -> Sheet:
    places, rows = sorted({one.finding.at or 0.0 for one in on_axis}), []
    for (series, heading), curve in grouped(on_axis, lambda one: (one.series, _heading(one.finding))).items():
        entries = {one.finding.at or 0.0: one.entry() for one in curve}
        rows.append([series.marked, series.attack, heading, *(entries.get(place, NOTHING) for place in places)])
    caption = _caption([one.series for one in on_axis], rows)
    return Sheet(name, caption, ["Model", "Attack", "Finding", *map(budget_label, places)], rows, is_folded=True)


def _charts(on_axis: Sequence[Found], palette: Palette) -> Iterator[tuple[str, tuple[Curve, ...]]]:
    """A chart for each finding, unless they are all of one series."""
    by_name = {
        words(name): [(series, _points(curve)) for series, curve in grouped(named, lambda one: one.series).items()]
        for name, named in grouped(on_axis, lambda one: one.finding.name).items()
    }
    if len(by_name) == 1 or len({one.series for one in on_axis}) > 1:
        yield from ((name, palette.curves(named)) for name, named in by_name.items())
        return
    curves = tuple(Curve(name, named[0][1], number, number) for number, (name, named) in enumerate(by_name.items()))
    yield "Accuracy" if all(name.startswith("Accuracy") for name in by_name) else "Share", curves


def _found(series: Results) -> list[Found]:
    findings = (finding for result in series.outcomes for finding in result.findings)
    repeats = grouped(findings, lambda finding: (finding.name, finding.axis, finding.at)).values()
    return [Found(series, seeds[0], list(map(_figure, seeds))) for seeds in repeats]


def _figure(finding: Finding) -> Figure:
    low, high = finding.interval
    return Figure(finding.value, -math.inf if low is None else low, math.inf if high is None else high)


def _is_drawn(found: Found) -> bool:
    return bool(found.finding.axis) and found.finding.is_share and averaged(found.seeds).value is not None


def _points(curve: Sequence[Found]) -> Points:
    return tuple(sorted((one.finding.at or 0.0, averaged(one.seeds)) for one in curve))


def _heading(finding: Finding) -> str:
    return words(finding.name) + ", %" * finding.is_share


def _caption(series: Sequence[Results], rows: Sequence[Sequence[object]]) -> str:
    has_dash = any(str(entry) == NOTHING for row in rows for entry in row[2:])
    dash = " A dash stands for a value that is infinite, undefined or not measured." * has_dash
    return f"Given {reading(len(item.seeds) for item in series)}.{dash}{flag_note(series)}"
