"""What a defence bought, from two results on the same samples."""

from collections.abc import Sequence

import numpy
from numpy.typing import NDArray

from robcaps.cli.result_tables import attack_title, percent
from robcaps.cli.terminal import show, table
from robcaps_core import Figure, Result
from robcaps_core.evaluation.labels import budget_label, model_labels, threat_label
from robcaps_core.evaluation.metrics import paired_difference

Outcomes = NDArray[numpy.bool_]


def gain(defended: Outcomes, undefended: Outcomes) -> Figure:
    return paired_difference(defended.astype(numpy.int64) - undefended, numpy.ones(len(defended), numpy.int64))


def show_gains(compared: Sequence[tuple[Result, Result]]) -> None:
    labels = model_labels([baseline for _, baseline in compared])
    for (defended, baseline), model in zip(compared, labels, strict=True):
        added = " and ".join(defence["name"] for defence in defended.defence[len(baseline.defence) :])
        attack = f" under {attack_title(defended.attack)}" if defended.attack else ""
        show()
        show(f"Gain of {added} for {model}{attack}", style="bold")
        rows = [_row("clean", defended.records.correct, baseline.records.correct)]
        for eps in (point.eps for point in defended.points):
            rows.append(_row(budget_label(eps), defended.records.survives(eps), baseline.records.survives(eps)))
        first = f"{threat_label(defended)} budget" if defended.attack else "Images"
        show(table([first, "Without", "With", "Gain in points", "95% interval"], rows, numbers_from=0))


def _row(title: str, defended: Outcomes, undefended: Outcomes) -> list[str]:
    value, low, high = (100 * (share or 0.0) for share in gain(defended, undefended))
    return [title, percent(undefended.mean()), percent(defended.mean()), f"{value:+.2f}", f"{low:+.1f} to {high:+.1f}"]
