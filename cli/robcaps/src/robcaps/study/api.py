"""`run_study`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robcaps.cli.reporting import write_report
from robcaps.study.data import Library
from robcaps.study.document import StudyLike, read_document
from robcaps.study.estimate import Estimator
from robcaps.study.exhibits import read_exhibits
from robcaps.study.folder import StudyFolder, read_study
from robcaps.study.grid import Task, expand
from robcaps.study.ledger import Ledger
from robcaps.study.plan import make_plan
from robcaps.study.section import nearest
from robcaps.study.selection import AXES, matches
from robcaps.study.worker import Worker
from robcaps_core import Compendium, RobcapsError, distributed, storage
from robcaps_core.devices import DeviceLike, choose_device
from robcaps_core.options import parse_count
from robcaps_core.progress import listener
from robcaps_core.storage import PathLike


@dataclass
class Forecast:
    """What a run would do in one block, on one data set."""

    cells: int = 0
    done: int = 0
    not_run: int = 0
    models: int = 0  # still to train
    training_seconds: float = 0.0
    attack_seconds: float = 0.0


class Study:
    """A study, checked in full and held against its folder. Making one trains nothing and writes nothing."""

    def __init__(
        self,
        study: StudyLike,
        out: PathLike,
        *,
        scale: str | None = None,
        only: str | Iterable[str] = (),
        allow_code: PathLike | Iterable[PathLike] = (),
        device: DeviceLike = None,
        batch_size: int | None = None,
        data_dir: PathLike | None = None,
    ) -> None:
        document = read_document(study, scale)
        files = allow_code if isinstance(allow_code, Iterable) and not isinstance(allow_code, str) else [allow_code]
        tasks = expand(document, {Path(file).expanduser().resolve() for file in files})
        self.title = document.content.text("title")
        self._manifest = {
            "title": self.title,
            "notes": [str(note) for note in document.content.listed("notes")],
            "cells": [{"id": task.id, "block": task.block, "labels": task.labels, "seed": task.seed} for task in tasks],
            "exhibits": read_exhibits(document, tasks),
        }
        self._ids = [task.id for task in tasks]
        self.tasks = _filtered(tasks, [only] if isinstance(only, str) else list(only))
        self._batch_size = None if batch_size is None else parse_count(batch_size, "batch_size")
        self.folder = StudyFolder(Path(out).expanduser())
        if self.folder.path.exists() and not self.folder.path.is_dir():
            raise RobcapsError(f"{self.folder.path} is a file. Name a folder for the study.")
        self.folder.manifest()  # refuses a stranger's file, or a later format
        # Finished cells outside the filter appear in the report, so they are checked as well.
        wanted = {task.id for task in self.tasks}
        self._others = [task for task in tasks if task.id not in wanted and self.folder.state(task.id).status == "done"]
        self._library = Library(data_dir)
        with distributed.alone():
            self._device = choose_device(device)
            self._plan = make_plan([*self.tasks, *self._others], self._library, self._device)
        self._ledger = Ledger(self.folder, self._plan)

    @property
    def not_run(self) -> list[str]:
        """The distinct reasons for which cells cannot be run."""
        reasons = self._plan.not_run
        return list(dict.fromkeys(reasons[task.id] for task in self.tasks if task.id in reasons))

    def forecast(self) -> dict[tuple[str, str], Forecast]:
        """By block and data set. A model or a cell that several share is charged to the first."""
        estimator, forecasts = Estimator(self._library, self._device), defaultdict[tuple[str, str], Forecast](Forecast)
        charged: set[str] = set()
        with distributed.alone(), listener().task("Timing a few steps", len(self.tasks)) as advance:
            for task in self.tasks:
                forecast, status = forecasts[task.block, task.labels["dataset"]], self._ledger.state(task).status
                forecast.cells += 1
                forecast.done += status == "done"
                forecast.not_run += status == "not run"
                if status == "pending" and task.id not in charged:
                    for subject in self._ledger.models_to_train([task]):
                        if (key := self._plan.model_key(subject)) not in charged:
                            forecast.models += 1
                            forecast.training_seconds += estimator.training(subject)
                            charged.add(key)
                    forecast.attack_seconds += estimator.evaluation(task)
                    charged.add(task.id)
                advance(1)
        return dict(forecasts)

    def run(self) -> Compendium:
        if all(task.id in self._plan.not_run for task in self.tasks):
            raise RobcapsError(f"No cell can be run. {' '.join(self.not_run)}")
        storage.writable_folder(self.folder.path)
        # Outdated cells are reopened before anything can read them, and failed ones get another try.
        for task in [*self.tasks, *(task for task in self._others if task.id in self._plan.keys)]:
            self.folder.set_state(task.id, self._ledger.state(task))
        self.folder.write_manifest(self._manifest)
        with distributed.alone():
            Worker(self._ledger, self._library, self._device, self._batch_size).run(self.tasks)
        return self._read()

    def write_report(self) -> list[Path]:
        """Of the folder as it is now, so that the last of several processes leaves the fullest report."""
        with distributed.alone(), storage.locked(self.folder.lock("report"), "writing the report"):
            return write_report(self._read(), self.folder.path)

    def _read(self) -> Compendium:
        compendium = read_study(self.folder.path)
        assert compendium is not None
        return compendium

    def statuses(self) -> list[str]:
        """Of every cell, inside the filter or not."""
        return [self.folder.state(cell).status for cell in self._ids]

    def failures(self) -> list[tuple[Task, str]]:
        distinct = {task.id: task for task in reversed(self.tasks)}
        states = ((task, self.folder.state(task.id)) for task in self.tasks if distinct[task.id] is task)
        return [(task, state.reason) for task, state in states if state.status == "failed"]


def _filtered(tasks: Sequence[Task], only: Sequence[str]) -> list[Task]:
    """Names on one axis add cells, and names on different axes narrow them."""
    labels = {axis: {({"block": task.block} | task.labels)[axis] for task in tasks} for axis in AXES}
    labels["seed"] = {str(task.seed) for task in tasks}
    selector = defaultdict(list)
    for given in only:
        axis, equals, name = given.partition("=")
        if equals and (" " not in axis or axis.lower() in labels):
            axis = nearest("axis", axis, labels)
        else:
            name = nearest("block, data set or model", given, labels["block"] | labels["dataset"] | labels["model"])
            axis = next(axis for axis in ("block", "dataset", "model") if name in labels[axis])
        is_absent = name.lower() == "none" and axis in ("defence", "attack")
        selector[axis].append("" if is_absent else nearest(axis, name, labels[axis]))
    seeds = selector.pop("seed", labels["seed"])
    if kept := [task for task in tasks if matches(selector, task.block, task.labels) and str(task.seed) in seeds]:
        return kept
    raise RobcapsError(f"No cell is at once {' and '.join(only)}.")


def run_study(
    study: StudyLike,
    out: PathLike,
    *,
    scale: str | None = None,
    only: str | Iterable[str] = (),
    allow_code: PathLike | Iterable[PathLike] = (),
    device: DeviceLike = None,
    batch_size: int | None = None,
    data_dir: PathLike | None = None,
    report: bool = True,
) -> Compendium:
    """Run what `out` lacks of a study: a TOML file, an installed study's name, or a dictionary of the same keys.

    A failing cell raises nothing: it has the status `failed` among the `cells` that are returned.
    """
    machine: dict[str, Any] = {"device": device, "batch_size": batch_size, "data_dir": data_dir}
    checked = Study(study, out, scale=scale, only=only, allow_code=allow_code, **machine)
    compendium = checked.run()
    if report and distributed.rank() == 0:
        checked.write_report()
    return compendium
