"""Progress and notes on stderr, results on stdout. Users' text is never read as markup or control codes."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from robcaps_core.progress import Advance, Listener

_CONTROL_CODES = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    return _CONTROL_CODES.sub("\N{REPLACEMENT CHARACTER}", str(text))


class _Console(Console):
    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)

    def on_broken_pipe(self) -> None:
        """The reader has left, as `head` does. The command goes on unheard, since it may have files to write."""
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())


def show(content: str | Table = "", style: str = "") -> None:
    """Print part of the result. In a pipe or a file, each row of a table is one line, however long."""
    console = _Console()
    if isinstance(content, str):
        console.print(printable(content), style=style, soft_wrap=True)
    elif console.is_terminal:
        console.print(content, style=style)
    else:
        lines = console.render_lines(content, console.options.update_width(sys.maxsize), pad=False)
        console.out("\n".join("".join(part.text for part in line).rstrip() for line in lines))


def show_json(content: object) -> None:
    try:
        click.echo(json.dumps(content, allow_nan=False))
    except BrokenPipeError:
        _Console().on_broken_pipe()


def chatter_to_stderr() -> AbstractContextManager[object]:
    """Keep whatever a user's model prints out of the results."""
    return redirect_stdout(sys.stderr)


def complain(text: str) -> None:
    _Console(stderr=True).print(printable(text), style="red", soft_wrap=True)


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
        self._console = _Console(stderr=True)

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
