"""The report contract."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robcaps_core.evaluation.compendium import Compendium
from robcaps_core.evaluation.result import Result
from robcaps_core.evaluation.transfer_result import Transfer
from robcaps_core.interfaces.dataset import Split
from robcaps_core.interfaces.model import Model


class Report:
    """Writes files about finished work, and returns their paths. `--out` runs every installed report."""

    def __init__(self, options: Any = None) -> None:
        self.options = options

    def of_results(self, results: Sequence[Result], folder: Path) -> list[Path]:
        return []

    def of_transfer(self, transfer: Transfer, folder: Path) -> list[Path]:
        return []

    def of_compendium(self, compendium: Compendium, folder: Path) -> list[Path]:
        """What `robcaps report` and `robcaps study` write."""
        return []

    def of_training(self, model: Model, test: Split, checkpoint: Path) -> list[Path]:
        """Write beside `checkpoint`, under names that start with its stem."""
        return []
