"""Clean and robust accuracy, as figures and tables."""

from collections.abc import Callable, Iterator, Sequence

from robcaps_core.evaluation.labels import budget_label
from robcaps_core.evaluation.metrics import averaged
from robcaps_figures.charts import Curve, Dot, DotChart, LineChart, Points
from robcaps_figures.curves import accuracy_points
from robcaps_figures.style import COLOURS
from robcaps_page.parts import Picture, Pictures, Sheet
from robcaps_page.series import FLAG, Results, accuracy, budgets, grouped, threat
from robcaps_page.wording import listed, measured, reading, span

_MOST_DOTS = 24


class Palette:
    """Gives a model one colour in all the figures of a section, and of the page if there are colours enough."""

    def __init__(self, series: Sequence[Results], on_page: Sequence[Results]) -> None:
        everyone = list(dict.fromkeys(item.model for item in (*on_page, *series)))
        self._models = everyone if len(everyone) <= len(COLOURS) else list(dict.fromkeys(item.model for item in series))

    def number(self, series: Results) -> int:
        return self._models.index(series.model)

    def curves(self, shown: Sequence[tuple[Results, Points]]) -> tuple[Curve, ...]:
        """A colour is a model, and a line an attack. Where there is one model, attacks have colours too."""
        attacks = list(dict.fromkeys(series.attack for series, _ in shown))
        is_alone = len({series.model for series, _ in shown}) == 1 < len(attacks)
        return tuple(
            Curve(
                label(series, [other for other, _ in shown]),
                points,
                attacks.index(series.attack) if is_alone else self.number(series),
                attacks.index(series.attack),
            )
            for series, points in shown
        )


def label(series: Results, beside: Sequence[Results]) -> str:
    """What tells it from the others. `title` says the rest."""
    if len({other.attack for other in beside}) == 1:
        return series.model
    attack = series.attack or "clean"
    return attack if len({other.model for other in beside}) == 1 else f"{series.model}, {attack}"


def title(shown: Sequence[Results]) -> str:
    first = shown[0]
    if len({series.attack for series in shown}) == 1:
        model = f"{first.model} under " * (len(shown) == 1)
        return f"{model}{first.attack} on {first.data}" if first.attack else first.data
    return f"{first.model} on {first.data}" if len({series.model for series in shown}) == 1 else first.data


def panels(series: Sequence[Results], most: int) -> Iterator[list[Results]]:
    """Those that share their axes. A crowd is split by attack."""
    for group in grouped(series, lambda item: (item.data, threat(item))).values():
        is_crowd = len(group) > most and len({item.model for item in group}) > 1
        yield from grouped(group, lambda item: item.attack).values() if is_crowd else [group]


def accuracy_pictures(series: Sequence[Results], palette: Palette, *, most_curves: int = 4) -> list[Picture]:
    pictures = []
    for shown in panels([item for item in series if len(budgets(item)) > 1 or _is_curve(item)], most_curves):
        curves = palette.curves([(item, accuracy_points(item.outcomes)) for item in shown])
        ticks = tuple(sorted({eps for item in shown for eps in budgets(item)}))
        chart = LineChart(title(shown), f"{threat(shown[0])} budget", "Robust accuracy", curves, ticks)
        pictures.append(Picture(f"Accuracy: {chart.title}, {threat(shown[0])}", chart.figure, chart))
    lone = [item for item in series if len(budgets(item)) == 1 and not _is_curve(item)]
    for group in grouped(lone, lambda item: item.data).values():
        for shown in grouped(group, lambda item: item.attack).values() if len(group) > _MOST_DOTS else [group]:
            pictures.append(dot_picture(shown, palette))
    return pictures


def dot_picture(shown: Sequence[Results], palette: Palette) -> Picture:
    places = [_place(item) for item in shown]
    dots = tuple(
        Dot(
            label(item, shown) + (f", {place}" if len(set(places)) > 1 else ""),
            averaged(accuracy(item, None)).value or 0.0,
            averaged(accuracy(item, next(iter(budgets(item)), None))),
            palette.number(item),
        )
        for item, place in zip(shown, places, strict=True)
    )
    name = title(shown) + (f", {places[0]}" if len(set(places)) == 1 and places[0] else "")
    chart = DotChart(name, dots, is_attacked=any(places))
    return Picture(f"Accuracy: {name}", chart.figure, chart)


def accuracy_figures(series: Sequence[Results], palette: Palette) -> list[Pictures]:
    attacked = [item for item in series if budgets(item)]
    return [Pictures(accuracy_pictures(attacked, palette), f"Robust accuracy {basis(attacked)}.")] if attacked else []


def basis(series: Sequence[Results]) -> str:
    """What a figure rests on."""
    seeds = {len(item.seeds) for item in series}
    mean = f", as the mean of {span(seeds, 'seed')}" if max(seeds) > 1 else ""
    return f"on {_images(series)}{mean}, with 95% intervals"


def accuracy_sheets(series: Sequence[Results]) -> Iterator[Sheet]:
    if clean := [item for item in series if not budgets(item)]:
        rows = [
            [item.marked, item.data, measured(accuracy(item, None))]
            for item in _together(clean, lambda item: item.data)
        ]
        name = f"Clean accuracy on {listed(item.data for item in clean)}" if _one_set(clean) else "Clean accuracy"
        yield Sheet(name, _caption(clean), ["Model", "Images", "Accuracy"], rows).without_uniform("Images")
    series = _together(series, lambda item: item.attack)
    swept = [item for item in series if len(budgets(item)) > 1]
    for (data, name, levels), group in grouped(swept, lambda item: (item.data, threat(item), budgets(item))).items():
        rows = [
            [item.marked, item.attack, *(measured(accuracy(item, eps)) for eps in (None, *levels))] for item in group
        ]
        columns = ["Model", "Attack", "Clean", *map(budget_label, levels)]
        yield Sheet(f"Robust accuracy on {data}, by {name} budget", _caption(group), columns, rows)
    for data, group in grouped((item for item in series if len(budgets(item)) == 1), lambda item: item.data).items():
        rows = [
            [item.marked, item.attack, _place(item), *(measured(accuracy(item, eps)) for eps in (None, *budgets(item)))]
            for item in group
        ]
        yield Sheet(
            f"Robust accuracy on {data}", _caption(group), ["Model", "Attack", "Budget", "Clean", "Robust"], rows
        )


def flag_note(series: Sequence[Results]) -> str:
    return f" {FLAG} marks a flagged result." * any(item.is_flagged for item in series)


def _caption(series: Sequence[Results]) -> str:
    return f"Percent of {_images(series)}, {reading(len(item.seeds) for item in series)}.{flag_note(series)}"


def _together(series: Sequence[Results], key: Callable[[Results], str]) -> list[Results]:
    """So that models which can be compared stand side by side."""
    return [item for group in grouped(series, key).values() for item in group]


def _images(series: Sequence[Results]) -> str:
    return span((result.samples for item in series for result in item.outcomes), "image")


def _one_set(series: Sequence[Results]) -> bool:
    return len({item.data for item in series}) == 1


def _is_curve(series: Results) -> bool:
    return bool(budgets(series) and series.first.attack.get("minimises"))


def _place(series: Results) -> str:
    return f"{threat(series)} {budget_label(budgets(series)[0])}" if budgets(series) else ""
