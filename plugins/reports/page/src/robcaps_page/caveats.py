"""What a reader must know before trusting the figures: flags, notes on the data, and cells without a result."""

from collections.abc import Iterator, Sequence

from robcaps_core import Result, Transfer
from robcaps_core.evaluation.compendium import Cell
from robcaps_page.parts import Section, Sheet
from robcaps_page.series import cell_name, grouped
from robcaps_page.wording import NOTHING, counted, listed

_MOST_NAMED = 6


def results_of(cell: Cell) -> list[Result]:
    if isinstance(cell.outcome, Transfer):
        return list(cell.outcome.clean.values())
    return [cell.outcome] if cell.outcome else []


def flags_of(cell: Cell) -> list[str]:
    if isinstance(cell.outcome, Transfer):
        clean = [f"{flag} ({name})" for name, result in cell.outcome.clean.items() for flag in result.flags]
        return cell.outcome.flags + clean
    return cell.outcome.flags if cell.outcome else []


def missing_section(cells: Sequence[Cell]) -> Iterator[Section]:
    missing = sorted((cell for cell in cells if cell.status != "done"), key=lambda cell: cell.status != "failed")
    rows = [
        [status, reason or NOTHING, listed(cell.block for cell in group), _named(group, cells), f"{len(group):,}"]
        for (status, reason), group in grouped(missing, lambda cell: (cell.status, cell.reason)).items()
    ]
    if rows:
        columns = ["Status", "Reason", "Section", "Which", "Cells"]
        sheet = Sheet("Cells without a result", "No figure or test counts them.", columns, rows)
        yield Section("Failed or not run", [sheet.without_uniform("Section")], anchor="missing")


def flag_section(cells: Sequence[Cell]) -> Iterator[Section]:
    raised = grouped(((flag, cell) for cell in cells for flag in flags_of(cell)), lambda pair: pair[0].split(":")[0])
    rows = [
        [
            name,
            pairs[0][0].partition(":")[2].strip(),
            listed(cell.block for _, cell in pairs),
            _named([cell for _, cell in pairs], cells),
        ]
        for name, pairs in raised.items()
    ]
    caption = "Reasons to doubt a result, each in the words of the first cell that raised it."
    sheets = [Sheet("Flags", caption, ["Flag", "Message", "Section", "Raised for"], rows).without_uniform("Section")]
    noted = dict.fromkeys(
        (result.dataset["name"], note)
        for cell in cells
        for result in results_of(cell)
        for note in result.dataset["notes"]
    )
    sheets.append(Sheet("Notes on the data", "", ["Data set", "Note"], list(noted)))
    if any(cell.outcome for cell in cells):
        lead = "" if rows else "No result raised a flag."
        yield Section("Flags", [sheet for sheet in sheets if sheet.rows], lead, anchor="flags")


def _named(cells: Sequence[Cell], among: Sequence[Cell]) -> str:
    is_seeded = len({cell.seed for cell in among}) > 1
    names = []
    for name, group in grouped(cells, cell_name).items():
        seeds = sorted({cell.seed for cell in group})
        names.append(name + f" (seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))})" * is_seeded)
    more = f"; and {counted(len(names) - _MOST_NAMED, 'other')}" * (len(names) > _MOST_NAMED)
    return "; ".join(names[:_MOST_NAMED]) + more
