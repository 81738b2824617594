"""A study's folder: what it keeps where, and reading it back."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robcaps.study.claims import make_verdicts
from robcaps.study.tables import make_plot, make_table
from robcaps_core import storage
from robcaps_core.errors import RobcapsError, first_line
from robcaps_core.evaluation.compendium import Cell, Compendium, Status
from robcaps_core.evaluation.result import Result, load_results, save_results
from robcaps_core.evaluation.transfer_result import Transfer, load_transfer, save_transfer
from robcaps_core.evaluation.worst_case import worst_case, worst_case_key

FORMAT = 1
MANIFEST = "study.json"


@dataclass(frozen=True)
class State:
    """Where a cell stands."""

    status: Status = "pending"
    reason: str = ""
    outcome: str = ""  # its file, from the study's folder
    traceback: str = ""  # of a failure


class StudyFolder:
    """Models and outcomes are filed under hashes of what determines them, so nothing is ever replaced by another."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> dict[str, Any] | None:
        file = self.path / MANIFEST
        if not file.is_file():
            return None
        try:
            stored = json.loads(file.read_bytes())
            storage.check_format(stored, FORMAT, file)
            return {key: stored[key] for key in ("title", "notes", "cells", "exhibits")}
        except (ValueError, KeyError, TypeError) as error:
            raise RobcapsError(f"{file} is not a robcaps study's ({first_line(error)}). Move it away.") from error

    def write_manifest(self, content: Mapping[str, Any]) -> None:
        storage.write_json(self.path / MANIFEST, {"format": FORMAT, **content})

    def state(self, cell: str) -> State:
        try:
            return State(**json.loads(self._inside(f"cells/{cell}.json").read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return State()

    def set_state(self, cell: str, state: State) -> None:
        if state != self.state(cell):
            storage.write_json(self.path / "cells" / f"{cell}.json", vars(state))

    def weights(self, model_key: str) -> Path:
        return self.path / "models" / model_key / "weights.safetensors"

    def chunks(self, key: str) -> Path:
        return self.path / "unfinished" / key

    def lock(self, key: str) -> Path:
        return self.path / "locks" / f"{key}.lock"

    def outcomes(self, key: str) -> list[str]:
        """The files under a cell's key, the newest first. There is one for each set of weights."""
        files = sorted((self.path / "results" / key).glob("[!.]*.json"), key=lambda file: -file.stat().st_mtime_ns)
        return [file.relative_to(self.path).as_posix() for file in files]

    @staticmethod
    def outcome_name(key: str, weights: str, *, is_transfer: bool) -> str:
        return f"results/{key}/{'transfer' if is_transfer else 'result'}-{weights}.json"

    def save(self, name: str, outcome: Result | Transfer) -> None:
        if isinstance(outcome, Transfer):
            save_transfer(outcome, self.path / name)
        else:
            save_results([outcome], self.path / name)

    def load(self, name: str) -> Result | Transfer | None:
        """None when the file is missing or damaged."""
        file = self._inside(name)
        try:
            return load_transfer(file) if file.name.startswith("transfer") else load_results(file)[0]
        except (RobcapsError, IndexError):
            return None

    def _inside(self, name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise RobcapsError(f"{self.path} names the file {name!r}, which lies outside it.")
        return self.path / name


def read_study(folder: storage.PathLike) -> Compendium | None:
    """The work in a study's folder, finished or not. None if it is no study's."""
    stored = StudyFolder(Path(folder).expanduser())
    if (manifest := stored.manifest()) is None:
        return None
    try:
        cells, declared = [_read_cell(stored, entry) for entry in manifest["cells"]], manifest["exhibits"]
        tables = [make_table(table, cells) for table in declared["table"]]
        plots = [plot for plot in (make_plot(plot, cells) for plot in declared["plot"]) if plot]
        verdicts = make_verdicts(declared["claim"], declared["published"], cells)
    except (KeyError, TypeError, ValueError) as error:
        raise RobcapsError(
            f"{stored.path / MANIFEST} is damaged ({first_line(error)}). Run the study again."
        ) from error
    return Compendium(
        manifest["title"], [*cells, *_worst_cases(cells)], [*verdicts, *tables, *plots], manifest["notes"]
    )


def _read_cell(folder: StudyFolder, entry: Mapping[str, Any]) -> Cell:
    state = folder.state(entry["id"])
    outcome = folder.load(state.outcome) if state.status == "done" else None
    if state.status == "done" and outcome is None:
        state = State("pending", f"{state.outcome} is missing or damaged.")
    return Cell(entry["block"], entry["labels"], entry["seed"], state.status, state.reason, outcome)


def _worst_cases(cells: Sequence[Cell]) -> list[Cell]:
    """As in `robcaps run`, for the attacks of a block that share a model, samples, threat model and budgets."""
    groups: dict[object, list[tuple[Cell, Result]]] = defaultdict(list)
    for cell in cells:
        if isinstance(cell.outcome, Result) and cell.outcome.attack:
            others = tuple(label for axis, label in cell.labels.items() if axis != "attack")
            groups[cell.block, others, cell.seed, worst_case_key(cell.outcome)].append((cell, cell.outcome))
    combined = []
    for members in (group for group in groups.values() if len(group) > 1):
        first, label = members[0][0], f"worst of {', '.join(cell.labels['attack'] for cell, _ in members)}"
        outcome = worst_case([result for _, result in members])
        combined.append(replace(first, labels={**first.labels, "attack": label}, outcome=outcome))
    return combined
