"""Which of a study's cells its folder already holds, for today's weights, data, options and source."""

from collections.abc import Sequence
from pathlib import Path

from robcaps.study.folder import State, StudyFolder
from robcaps.study.grid import Subject, Task, identify
from robcaps.study.plan import Plan
from robcaps_core import RobcapsError, fingerprints
from robcaps_core.models.checkpoints import read_weights


class Ledger:
    def __init__(self, folder: StudyFolder, plan: Plan) -> None:
        self.folder, self.plan = folder, plan
        self._hashes: dict[tuple[Path, int, int], str | None] = {}
        self._readable: set[str] = set()

    def weights_hash(self, subject: Subject) -> str | None:
        """Of the weights that the folder holds for it. None when they are missing or damaged."""
        if subject.weights:
            return self.plan.model_key(subject)
        path = self.folder.weights(self.plan.model_key(subject))
        if not path.is_file():
            return None
        stamp = (path, path.stat().st_mtime_ns, path.stat().st_size)
        if stamp not in self._hashes:
            try:
                tensors, _ = read_weights(path)
                self._hashes[stamp] = fingerprints.tensor_hash(tensors[name] for name in sorted(tensors))
            except RobcapsError:
                self._hashes[stamp] = None
        return self._hashes[stamp]

    def outcome_name(self, task: Task) -> str | None:
        """Where its outcome belongs. None until the folder holds its models."""
        hashes = [self.weights_hash(subject) for subject in task.subjects]
        if None in hashes:
            return None
        return self.folder.outcome_name(self.plan.keys[task.id], identify(hashes), is_transfer=task.is_transfer)

    def finished(self, task: Task) -> str | None:
        """The file of its outcome. Outcomes outlive deleted weights, which are the bulk of a folder."""
        own = self.outcome_name(task)
        for name in [own] if own else self.folder.outcomes(self.plan.keys[task.id]):
            if name in self._readable or self.folder.load(name) is not None:
                self._readable.add(name)
                return name
        return None

    def state(self, task: Task) -> State:
        if task.id in self.plan.not_run:
            return State("not run", self.plan.not_run[task.id])
        return State("done", outcome=name) if (name := self.finished(task)) else State()

    def models_to_train(self, tasks: Sequence[Task]) -> list[Subject]:
        subjects = {self.plan.model_key(subject): subject for task in tasks for subject in task.subjects}
        return [subject for subject in subjects.values() if self.weights_hash(subject) is None]
