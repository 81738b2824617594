"""Finding the table in a label file: its separator, its heading and its columns."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from robcaps_core import RobcapsError
from robcaps_data_files.decoding import is_image_name
from robcaps_data_files.reading import read_text, reading
from robcaps_data_files.splitting import split_named
from robcaps_data_files.walking import composed

_SEPARATORS = ",;\t| "
_ROWS_INSPECTED = 50
_FILE_HEADINGS = re.compile(r"(image|img|file|picture|photo|rel|relative)+(name|path|id)?s?|path")
_VAGUE_FILE_HEADINGS = re.compile("id|name")
_LABEL_HEADINGS = re.compile(r"(true|gt)?(label|class|category|target)+(s|es|id|name|index|idx)?|y")
_SPLIT_HEADINGS = re.compile(r"(data)?(split|set|subset)|partition")


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> list[int]:
        return [column for column, cell in enumerate(self.cells) if cell]


@dataclass(frozen=True)
class Grid:
    rows: list[Row]
    file: int
    label: int
    split: int | None


def read_grid(path: Path, file_column: str, label_column: str) -> Grid:
    chosen = {_plain(column) for column in (file_column, label_column) if column and not column.isdecimal()}
    heading, rows = _separate_heading(path, _read_rows(path), chosen)
    columns = sorted({column for row in rows[:_ROWS_INSPECTED] for column in row.filled} | set(heading.filled))
    for row in rows:
        if row.filled[-1] >= len((heading if heading.cells else rows[0]).cells):
            raise RobcapsError(
                f"{path}, line {row.line}, has more cells than the table. Quote a cell with a separator."
            )

    def headed(pattern: re.Pattern[str]) -> list[int]:
        return [column for column in columns if pattern.fullmatch(_plain(heading[column]))]

    def choose(kind: str, given: str, *guesses: Sequence[int]) -> int:
        found = [c for c in columns if _plain(given) in (_plain(heading[c]), str(c + 1))] if given else []
        found = found if given else list(next(filter(None, guesses), []))
        if len(found) != 1:
            names = ", ".join(f"{c + 1} ({heading[c] or rows[0][c]})" for c in columns)
            problem = f"has no single column {given!r}" if given else f"does not show which column holds the {kind}s"
            raise RobcapsError(
                f"{path} {problem}. Its columns are {names}: choose with `--set dataset.{kind}_column=N`."
            )
        columns.remove(found[0])
        return found[0]

    images = [column for column in columns if any(is_image_name(row[column]) for row in rows[:_ROWS_INSPECTED])]
    named = headed(_FILE_HEADINGS)
    file = choose("file", file_column, [c for c in named if c in images], images, named, headed(_VAGUE_FILE_HEADINGS))
    splits = [c for c in columns if all(split_named(cell) for cell in {row[c] for row in rows} - {""})]
    splits = headed(_SPLIT_HEADINGS) or [c for c in splits if any(row[c] for row in rows)]
    others = [column for column in columns if column not in splits]
    label = choose("label", label_column, headed(_LABEL_HEADINGS), [c for c in others if heading[c]], others)
    if heading.cells and not _is_heading(heading, chosen) and any(row[label] == heading[label] for row in rows):
        rows.insert(0, heading)  # its label recurs, so it is a row whose file name has no suffix
    return Grid(rows, file, label, next((column for column in splits if column != label), None))


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def _names_image(row: Row) -> bool:
    return any(map(is_image_name, row.cells))


def _is_heading(row: Row, chosen: set[str]) -> bool:
    """Whether it names a column of files and one of labels, or a column that the user has named."""
    cells = [_plain(cell) for cell in row.cells if cell]
    names_files = any(_FILE_HEADINGS.fullmatch(cell) or _VAGUE_FILE_HEADINGS.fullmatch(cell) for cell in cells)
    is_known = (names_files and any(map(_LABEL_HEADINGS.fullmatch, cells))) or not chosen.isdisjoint(cells)
    return is_known and len(cells) > 1 and not _names_image(row)


def _read_rows(path: Path) -> list[Row]:
    what, fix = "a CSV of file and label", "Save it as CSV in UTF-8."
    text = composed(read_text(path, what, fix))
    with reading(path, what, fix):

        def parse(separator: str, most: int | None = None) -> list[Row]:
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
            return list(islice((row for row in rows if row.filled), most))

        def fit(separator: str) -> tuple[int, int]:
            divided = [row for row in parse(separator, _ROWS_INSPECTED) if len(row.cells) > 1]
            return sum(map(_names_image, divided)), len(divided) * (separator != " ")

        return parse(max(_SEPARATORS, key=fit))


def _separate_heading(path: Path, rows: list[Row], chosen: set[str]) -> tuple[Row, list[Row]]:
    """Drop titles and comments. The heading, if there is one, is the row above the first file."""
    rows = [row for row in rows if _names_image(row) or not row[0].startswith("#") or _is_heading(row, chosen)]
    top = rows[:_ROWS_INSPECTED]
    first_image = next((index for index, row in enumerate(top) if _names_image(row) and len(row.cells) > 1), None)
    known = [index for index, row in enumerate(top[:first_image]) if _is_heading(row, chosen)]
    start = known[-1] + 1 if known else first_image
    if start is None:
        raise RobcapsError(
            f"{path} has no rows of file and label. Write one image to a line, such as `cats/1.png,cat`, "
            "under the heading `file,label` if the names have no suffix."
        )
    heading = rows[start - 1] if start and len(rows[start - 1].filled) > 1 else Row(0, [])
    body = [row for row in rows[start:] if row.cells != heading.cells]  # joined files repeat their heading
    if not body:
        raise RobcapsError(f"{path} has a heading and no rows. Add one line for each image.")
    return heading, body
