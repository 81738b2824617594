"""Progress and notes on stderr, results on stdout. Users' text is never read as markup or control codes."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout

import click
from rich import box
from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from robcaps_core.progress import Advance, Listener

_CONTROL_CODES = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    return _CONTROL_CODES.sub("\N{REPLACEMENT CHARACTER}", str(text))


def _console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def show(content: RenderableType = "", style: str = "") -> None:
    """Print part of the result."""
    is_text = isinstance(content, str)
    _console().print(printable(content) if is_text else content, style=style, soft_wrap=is_text)


def show_json(content: object) -> None:
    click.echo(json.dumps(content, allow_nan=False))


def chatter_to_stderr() -> AbstractContextManager[object]:
    """Keep whatever a user's model prints out of the results."""
    return redirect_stdout(sys.stderr)


def complain(text: str) -> None:
    _console(stderr=True).print(printable(text), style="red", soft_wrap=True)


def table(headings: list[str], rows: list[list[str]], *, numbers_from: int | None = None) -> Table:
    """A plain table, whose columns are aligned right from `numbers_from` on."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, heading in enumerate(headings):
        is_number = numbers_from is not None and position >= numbers_from and heading != ""
        result.add_column(printable(heading), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        result.add_row(*map(printable, row))
    return result


class TerminalListener(Listener):
    def __init__(self) -> None:
        self._console = _console(stderr=True)

    @contextmanager
    def task(self, title: str, total: float) -> Iterator[Advance]:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
        )
        hidden = not self._console.is_terminal
        with Progress(*columns, console=self._console, transient=True, refresh_per_second=4, disable=hidden) as bars:
            bar = bars.add_task(printable(title), total=total)
            yield lambda amount: bars.advance(bar, amount)

    def note(self, text: str) -> None:
        self._console.print(printable(text), style="dim", soft_wrap=True)
