"""What a page is made of. Every string here is plain text."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from matplotlib.figure import Figure

from robcaps_core import Result


class Entry(NamedTuple):
    """A table's cell, with small print such as an interval."""

    text: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table. A folded one shows only its title until it is opened."""

    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]  # of text and entries
    is_folded: bool = False

    def entries(self) -> list[list[Entry]]:
        """The headings and then the rows, all of one length."""
        lines = [[item if isinstance(item, Entry) else Entry(str(item)) for item in row] for row in self._lines()]
        width = max(1, *map(len, lines))
        return [line + [Entry("")] * (width - len(line)) for line in lines]

    def numeric(self) -> list[bool]:
        """For each column, whether most of it is figures, which are aligned right."""
        return [
            2 * sum(item.text.lstrip("+-−<≤ ")[:1].isdigit() and len(item.text) < 32 for item in column[1:])
            > sum(item.text not in ("", "–") for item in column[1:])
            for column in zip(*self.entries(), strict=True)
        ]

    def without_uniform(self, *names: str) -> "Sheet":
        """Drop those of these columns that say the same in every row."""
        kept = [
            place
            for place, name in enumerate(self.columns)
            if name not in names or len({row[place] for row in self.rows}) > 1
        ]
        columns, *rows = ([line[place] for place in kept] for line in self._lines())
        return replace(self, columns=list(map(str, columns)), rows=rows)

    def _lines(self) -> list[Sequence[object]]:
        return [self.columns, *self.rows]


@dataclass(frozen=True, eq=False)
class Picture:
    title: str
    draw: Callable[[], Figure]
    content: Hashable = None  # equal where two would be drawn alike

    @property
    def key(self) -> Hashable:
        return self.content or self


@dataclass(frozen=True, eq=False)
class Pictures:
    """Figures side by side, over one caption."""

    pictures: Sequence[Picture]
    caption: str
    title: str = ""


@dataclass(frozen=True, eq=False)
class Gallery:
    title: str
    result: Result
    picture: Picture | None  # where it is also written as a figure


@dataclass(frozen=True, eq=False)
class Galleries:
    galleries: Sequence[Gallery]


class Statement(NamedTuple):
    claim: str
    evidence: str = ""


@dataclass(frozen=True, eq=False)
class Statements:
    statements: Sequence[Statement]


Part = Sheet | Pictures | Galleries | Statements


@dataclass(frozen=True, eq=False)
class Section:
    title: str
    parts: Sequence[Part]
    lead: str = ""
    anchor: str = ""  # of a section that others link to
