"""Reading the folders and files that `robcaps report` is given."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

from robcaps.cli.report_labels import label
from robcaps.study.folder import MANIFEST, read_study
from robcaps_core import Compendium, Result, RobcapsError, Transfer, load_results, load_transfer
from robcaps_core.errors import first_line
from robcaps_core.progress import listener

_WRITTEN = ("results.json", "transfer.json")
_NEEDED = {
    "model": ("parameters", "source_sha256"),
    "dataset": ("notes", "size", "samples_sha256"),
    "provenance": ("device", "resolution", "seconds", "versions"),
}


def read_sources(sources: Sequence[Path]) -> Compendium:
    """Each study keeps its own blocks. All other results are pooled, so that their models are compared."""
    studies, outcomes = {}, []
    sources = [source.parent if source.name == MANIFEST else source for source in sources]
    named = {source.resolve(): source for source in sources}
    for place, source in named.items():
        if source.is_dir() and (study := read_study(source)) is not None:
            studies[source] = study
            for name in (name for name in _WRITTEN if (place / name).exists() and place / name not in named):
                listener().note(f"{source / name} is no part of the study there. Name it too, to report on it.")
        else:
            outcomes += [outcome for file in _files(source) for outcome in _read(file)]
    if len(studies) == 1 and not outcomes:
        return next(iter(studies.values()))
    parts = [_prefixed(study, str(source)) for source, study in studies.items()]
    cells = label(outcomes)
    data = dict.fromkeys(outcome.dataset["name"] for outcome in outcomes if isinstance(outcome, Result))
    return Compendium(
        title=f"Robustness on {Path(*data).name}" if len(data) == 1 and not studies else "Robustness report",
        cells=[*(cell for part in parts for cell in part.cells), *cells],
        exhibits=[exhibit for part in parts for exhibit in part.exhibits],
        notes=[note for part in parts for note in part.notes],
    )


def _files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    if files := [source / name for name in _WRITTEN if (source / name).exists()]:
        return files
    inner = sorted({file.parent for name in _WRITTEN for file in source.glob(f"*/{name}")})
    hint = f"Name the folders in it, such as {inner[0]}." if inner else "Name a folder that --out has written."
    raise RobcapsError(f"{source} holds no study, {' or '.join(_WRITTEN)}. {hint}")


def _read(file: Path) -> list[Result | Transfer]:
    if not file.is_file():
        raise RobcapsError(f"{file} is not a file.")
    with file.open("rb") as opened:
        is_transfer = opened.read(256).lstrip().startswith(b"{")
    outcomes: list[Result | Transfer] = [load_transfer(file)] if is_transfer else [*load_results(file)]
    if not outcomes:
        raise RobcapsError(f"{file} holds no results.")
    try:
        # A file that was edited can open, and still lack what a report needs.
        for outcome in outcomes:
            outcome.to_dict()
            label([outcome])
            for result in outcome.clean.values() if isinstance(outcome, Transfer) else [outcome]:
                for part, keys in _NEEDED.items():
                    itemgetter(*keys)(getattr(result, part))
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        raise RobcapsError(f"{file} is damaged ({first_line(error)}).") from error
    return outcomes


def _prefixed(study: Compendium, name: str) -> Compendium:
    return replace(
        study,
        cells=[replace(cell, block=f"{name}: {cell.block}") for cell in study.cells],
        exhibits=[replace(exhibit, title=f"{name}: {exhibit.title}") for exhibit in study.exhibits],
        notes=[f"{name}: {note}" for note in (study.title, *study.notes)],
    )
