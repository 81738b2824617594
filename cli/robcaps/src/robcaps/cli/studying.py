"""`robcaps study`: its work."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple

from robcaps.cli.terminal import chatter_to_stderr, show, table
from robcaps.study.api import Forecast, Study
from robcaps.study.tables import summary_tables
from robcaps_core import distributed
from robcaps_core.evaluation.compendium import Compendium, Table

_MOST_FAILURES_SHOWN = 10


def show_plan(study: Study) -> None:
    with chatter_to_stderr():
        forecasts = study.forecast()
    show(study.title, style="bold")
    headings = ["Block", "Data set", "Cells", "Done", "Not run", "Models to train", "Training", "Attacks"]
    total = Forecast(*map(sum, zip(*map(astuple, forecasts.values()), strict=True)))
    rows: Mapping[tuple[str, str], Forecast] = {**forecasts, ("All", ""): total}
    show(table(headings, [[*names, *_figures(forecast)] for names, forecast in rows.items()], numbers_from=2))
    _show_not_run(study)
    if total.done + total.not_run == total.cells:
        show("Nothing is left to run.")
    else:
        seconds = total.training_seconds + total.attack_seconds
        show(f"About {duration(seconds)} in one process, from a few timed steps of each network.")
        show("An attack's time depends on how soon samples fall, and a model in the cache needs no training.", "dim")


def _figures(forecast: Forecast) -> list[str]:
    *counts, training, attacks = astuple(forecast)
    return [*map(str, counts), duration(training), duration(attacks)]


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s" if seconds else "0"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def run_and_show(study: Study) -> bool:
    """Whether no cell failed. Only the first process says so, since torchrun stops them all when one fails."""
    with chatter_to_stderr():
        compendium = study.run()
    if distributed.rank():
        return True
    _show_tables(compendium)
    _show_not_run(study)
    failures = study.failures()
    for task, reason in failures[:_MOST_FAILURES_SHOWN]:
        show(f"Failed: {task}. {reason}", style="red")
    if failures:
        show(f"Each traceback is in {study.folder.path / 'cells'}. Repeat the command to try these cells again.", "dim")
    counts = Counter(study.statuses())
    show("Cells: " + ", ".join(f"{count} {status}" for status, count in counts.items()) + ".")
    with chatter_to_stderr():
        written = study.write_report()
    if written:
        show(f"Report: {written[0]}")
    return not failures


def _show_tables(compendium: Compendium) -> None:
    own = [exhibit for exhibit in compendium.exhibits if isinstance(exhibit, Table)]
    for exhibit in own or summary_tables(compendium.cells):
        show(exhibit.title, style="bold")
        show(table(list(exhibit.columns), [list(row) for row in exhibit.rows]))
        show(exhibit.caption, style="dim")
        show()
    for note in compendium.notes:
        show(note, style="dim")


def _show_not_run(study: Study) -> None:
    for reason in study.not_run:
        show(f"Not run: {reason}", style="yellow")
