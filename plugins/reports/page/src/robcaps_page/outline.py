"""The sections of the page, in their order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from robcaps_core import Compendium, Result, Transfer
from robcaps_core.evaluation.compendium import Cell, Plot, Table
from robcaps_page.accuracy import Palette, accuracy_figures, accuracy_pictures, accuracy_sheets, basis, dot_picture
from robcaps_page.caveats import flag_section, flags_of, missing_section, results_of
from robcaps_page.contests import Contest, contests
from robcaps_page.findings import finding_figures, finding_sheets
from robcaps_page.galleries import galleries
from robcaps_page.parts import Part, Pictures, Section, Sheet
from robcaps_page.provenance import provenance_section
from robcaps_page.series import Results, budgets, gather, grouped
from robcaps_page.transfers import transfer_parts
from robcaps_page.verdicts import headlines, match_sheets, ranking_sheets
from robcaps_page.wording import counted, listed


@dataclass(frozen=True)
class Outline:
    title: str
    summary: str
    warnings: Mapping[str, str]  # by the anchor of the section that says more
    notes: Sequence[str]
    sections: Sequence[Section]
    contests: Mapping[str, Sequence[Contest]]  # by block

    def parts(self) -> list[tuple[Section, Part]]:
        return [(section, part) for section in self.sections for part in section.parts]


def outline(compendium: Compendium) -> Outline:
    cells, held = compendium.cells, {}
    blocks = grouped(cells, lambda cell: cell.block)
    gathered = {block: gather(members, Result) for block, members in blocks.items()}
    on_page = [item for series in gathered.values() for item in series]
    exhibits = [_exhibit(exhibit, on_page) for exhibit in compendium.exhibits]
    sections = [Section("The study's tables and figures", exhibits, anchor="study")]
    for block, members in blocks.items():
        series, palette = gathered[block], Palette(gathered[block], on_page)
        held[block] = contests(series)
        parts: list[Part] = [
            *headlines(held[block]),
            *accuracy_figures(series, palette),
            *accuracy_sheets(series),
            *ranking_sheets(held[block]),
            *match_sheets(held[block]),
            *finding_figures(series, palette),
            *finding_sheets(series),
            *(part for matrix in gather(members, Transfer) for part in transfer_parts(matrix)),
            *galleries(series),
        ]
        sections.append(Section(block, parts, _shortfall(members)))
    sections = [section for section in sections if section.parts]
    sections += [*flag_section(cells), *missing_section(cells), *provenance_section(cells)]
    flagged = sum(bool(flags_of(cell)) for cell in cells)
    warnings = {"missing": _shortfall(cells), "flags": f"{counted(flagged, 'result')} raised a flag." * bool(flagged)}
    shown = {anchor: warning for anchor, warning in warnings.items() if warning}
    return Outline(compendium.title, _summary(cells), shown, compendium.notes, sections, held)


def _exhibit(exhibit: Table | Plot, on_page: Sequence[Results]) -> Part:
    if isinstance(exhibit, Table):
        return Sheet(exhibit.title, exhibit.caption, exhibit.columns, exhibit.rows)
    series = gather(exhibit.cells, Result)
    palette = Palette(series, on_page)
    pictures = accuracy_pictures(series, palette, most_curves=8)
    clean = grouped((item for item in series if not budgets(item)), lambda item: item.data)
    pictures += [dot_picture(group, palette) for group in clean.values()]
    for matrix in gather(exhibit.cells, Transfer):
        pictures += [item for part in transfer_parts(matrix) if isinstance(part, Pictures) for item in part.pictures]
    sentences = [exhibit.caption, f"Measured {basis(series)}." if series else "", _shortfall(exhibit.cells)]
    return Pictures(pictures, " ".join(filter(None, sentences)), exhibit.title)


def _shortfall(cells: Sequence[Cell]) -> str:
    counts = Counter(cell.status for cell in cells if cell.status != "done")
    if not counts:
        return ""
    kinds = listed(f"{count:,} {status}" for status, count in sorted(counts.items()))
    return f"Of {counted(len(cells), 'cell')}: {kinds}."


def _summary(cells: Sequence[Cell]) -> str:
    done = [cell for cell in cells if cell.outcome]
    if not done:
        return "There are no results yet."
    results = [result for cell in done for result in results_of(cell)]
    attacks = {cell.outcome.attack["name"] for cell in done if cell.outcome and cell.outcome.attack} - {"worst-case"}
    counts = (
        counted(len(done), "result"),
        counted(len({result.model["weights_sha256"] for result in results}), "trained model"),
        counted(len(attacks), "attack"),
        counted(len({result.dataset["name"] for result in results}), "data set"),
        counted(len({cell.seed for cell in done}), "seed"),
    )
    return " · ".join(counts)
