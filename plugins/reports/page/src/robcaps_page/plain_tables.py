"""Tables as CSV and Markdown."""

import csv
import io
import re
from collections.abc import Iterable

from robcaps_figures.text import one_line
from robcaps_page.parts import Sheet

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?%?", re.ASCII)
_MARKUP = re.compile(r"[\\`*_{}\[\]<>|&$~#@]|:(?=//|\w+:)|(?<=www)\.")
_OPENS_A_BLOCK = re.compile(r"^(\d*)([-+=.)])")


def as_csv(lines: Iterable[Iterable[object]]) -> str:
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([_field(item) for item in line] for line in lines)
    return file.getvalue()


def as_markdown(sheet: Sheet) -> str:
    head, *rows = ([_escaped(str(entry)) for entry in line] for line in sheet.entries())
    rule = ["---:" if is_numeric else "---" for is_numeric in sheet.numeric()]
    table = "\n".join(f"| {' | '.join(line)} |" for line in (head, rule, *rows))
    caption = _OPENS_A_BLOCK.sub(r"\1\\\2", _escaped(sheet.caption))
    return "\n\n".join(filter(None, [f"### {_escaped(sheet.title)}", table, caption])) + "\n"


def _field(item: object) -> str:
    """A spreadsheet would run text that starts like a formula, so it gets an apostrophe first."""
    text = "" if item is None else one_line(str(item))
    return f"'{text}" if text.startswith(tuple("=+-@")) and not _NUMBER.fullmatch(text) else text


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))
