"""All the work in one folder, as reports read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from robcaps_core.evaluation.result import Result
from robcaps_core.evaluation.transfer_result import Transfer

Status = Literal["done", "failed", "not run", "pending"]


@dataclass(frozen=True)
class Cell:
    """One measurement. Cells with the same `block` and `labels` repeat it over seeds."""

    block: str  # the comparison that it belongs to
    labels: Mapping[str, str]  # model, routing, defence, dataset (trained on), test and attack; "" where none applies
    seed: int
    status: Status = "done"
    reason: str = ""  # why it is not done
    outcome: Result | Transfer | None = None


@dataclass(frozen=True)
class Table:
    """A study's own table, as plain text."""

    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Plot:
    """A study's own figure: the accuracy curves of these cells."""

    title: str
    caption: str
    cells: Sequence[Cell]


@dataclass(frozen=True)
class Compendium:
    title: str
    cells: Sequence[Cell]
    exhibits: Sequence[Table | Plot] = ()
    notes: Sequence[str] = ()
