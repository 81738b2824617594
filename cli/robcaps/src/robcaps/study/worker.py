"""Working through a study's cells, beside any other processes on the same folder."""

import shutil
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock
import torch

from robcaps.study.data import Library
from robcaps.study.folder import State
from robcaps.study.grid import Subject, Task
from robcaps.study.ledger import Ledger
from robcaps.study.plan import evaluation_keywords, obtain, own_source, weights_stamp
from robcaps.study.recent import Recent
from robcaps_core import Model, Result, RobcapsError, Transfer, evaluate, load_model, save_model, storage, transfer
from robcaps_core.errors import reason_of
from robcaps_core.progress import listener

_SECONDS_BETWEEN_LOOKS = 0.5
_MODELS_KEPT = 2


class _BusyError(Exception):
    """Another process holds this cell, or is training its model."""


class Worker:
    """It never waits while it holds a lock, so processes cannot deadlock, and a killed one's locks end with it."""

    def __init__(self, ledger: Ledger, library: Library, device: torch.device, batch_size: int | None) -> None:
        self._ledger, self._folder, self._library = ledger, ledger.folder, library
        self._device, self._batch_size = device, batch_size
        self._models: Recent[Model] = Recent(_MODELS_KEPT)
        self._untrainable: dict[str, str] = {}

    def run(self, tasks: Sequence[Task]) -> None:
        """Return when every cell is done or has failed, here or elsewhere."""
        waiting = False
        # Training a deleted model again may give other weights, which reopens its earlier cells.
        while remaining := [task for task in tasks if not self._is_settled(task)]:
            worked = [self._attempt(task, len(remaining) - place) for place, task in enumerate(remaining)]
            if not any(worked):
                if not waiting:
                    listener().note(f"Waiting for other processes, which hold the last {len(remaining)} cells.")
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            waiting = not any(worked)

    def _is_settled(self, task: Task) -> bool:
        state = self._ledger.state(task)
        if state.status == "pending":
            return self._folder.state(task.id).status == "failed"
        self._folder.set_state(task.id, state)
        return True

    def _attempt(self, task: Task, left: int) -> bool:
        try:
            with self._holding(self._ledger.plan.keys[task.id]):
                if not self._is_settled(task):
                    self._folder.set_state(task.id, self._outcome_or_failure(task, left))
        except _BusyError:
            return False
        return True

    def _outcome_or_failure(self, task: Task, left: int) -> State:
        try:
            return State("done", outcome=self._measure(task, left))
        except (_BusyError, BrokenPipeError):
            raise
        except Exception as error:  # any plugin or user's model may be at fault, and the other cells go on
            if storage.disk_is_full(error):
                raise
            listener().note(f"Failed: {task}. {reason_of(error)}")
            return State("failed", reason_of(error), traceback=traceback.format_exc())

    def _measure(self, task: Task, left: int) -> str:
        for subject in task.subjects:
            self._train(subject)
        name, key = self._ledger.outcome_name(task), self._ledger.plan.keys[task.id]
        assert name is not None
        listener().note(f"{task.block}: {task} ({left} to go).")
        models = {subject.title: self._model(subject) for subject in task.subjects}
        test = self._library.split(task.test, "test")
        keywords = evaluation_keywords(task, self._device)
        keywords["batch_size"] = self._batch_size
        outcome: Result | Transfer
        if task.is_transfer:
            assert task.attack is not None
            outcome = transfer(models, test, task.attack, **keywords)
        else:
            (model,) = models.values()
            outcome = evaluate(model, test, task.attack, store=self._folder.chunks(key), **keywords)
        _clear_partial_writes((self._folder.path / name).parent)
        self._folder.save(name, outcome)
        if not self._ledger.finished(task):  # it would be measured for ever
            raise RobcapsError(f"{name} was written, and cannot be read back.")
        shutil.rmtree(self._folder.chunks(key), ignore_errors=True)
        return name

    def _train(self, subject: Subject) -> None:
        """The folder keeps its own copy, so that its cells share one model whatever becomes of the cache."""
        key = self._ledger.plan.model_key(subject)
        if self._ledger.weights_hash(subject) is not None:
            return
        if key in self._untrainable:
            raise RobcapsError(self._untrainable[key])
        with self._holding(key):
            if self._ledger.weights_hash(subject) is None:
                self._check_source(subject)
                try:
                    model = obtain(subject, self._library, self._device)
                except Exception as error:
                    self._untrainable[key] = reason_of(error)
                    raise
                _clear_partial_writes(self._folder.weights(key).parent)
                save_model(model, self._folder.weights(key))

    def _model(self, subject: Subject) -> Model:
        key = self._ledger.plan.model_key(subject)

        def load() -> Model:
            self._check_source(subject)
            if subject.weights:
                if weights_stamp(subject) != self._ledger.plan.rehearsals[subject.variant].stamp:
                    raise RobcapsError(f"{subject.weights} changed during the study. Repeat the command.")
                return obtain(subject, self._library, self._device)
            return load_model(subject.model, weights=self._folder.weights(key), device=self._device)

        return self._models.get(f"{key} {self._ledger.weights_hash(subject)}", load)

    def _check_source(self, subject: Subject) -> None:
        if own_source(subject, self._library) != self._ledger.plan.rehearsals[subject.variant].own_source:
            raise RobcapsError(f"The source of {subject.title} changed during the study. Repeat the command.")

    @contextmanager
    def _holding(self, key: str) -> Iterator[None]:
        path = self._folder.lock(key)
        storage.writable_folder(path.parent)
        lock = filelock.FileLock(path)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise _BusyError from None
        try:
            yield
        finally:
            lock.release()


def _clear_partial_writes(folder: Path) -> None:
    """A killed process leaves its temporary file. Only the holder of this folder's lock writes here."""
    for file in folder.glob(".*"):
        file.unlink(missing_ok=True)
