"""A transfer matrix, against a peer's examples that are scored on each model in turn."""

import statistics
from collections import Counter
from dataclasses import dataclass
from functools import partial

import torch

import robcaps
from benchmarks import peers
from benchmarks.matrix import tuning, zoo
from benchmarks.matrix.attacking import Job, per_image
from benchmarks.matrix.cell import Cell, Session
from benchmarks.matrix.measuring import Figures, Judge, Work
from benchmarks.matrix.racing import OURS, Side, baseline
from benchmarks.matrix.records import ROBUST_ACCURACY, comparison, record

# adv-lib returns the clean image where it fails, which transfers to nothing.
TOOLKITS = ("torchattacks", "foolbox")


@dataclass(frozen=True)
class TransferCell(Cell):
    """Its strength is the mean accuracy over the matrix."""

    subjects: tuple[str, ...]
    images: int
    eps: float
    steps: int

    def measure(self, session: Session) -> Figures:
        settings = session.settings
        count, steps = settings.images(self.images, 1000), settings.steps(self.steps)
        job = Job(settings, self.subjects[0], count, budgets=(self.eps,), steps=steps)
        for subject in self.subjects:
            tuning.have_trained(subject, settings)
        sizes = [tuning.batch_size(subject, count, settings) for subject in self.subjects]
        sides = [Side(OURS, partial(self._ours, job), 3)]
        sides += [Side(toolkit, partial(self._theirs, job, toolkit, sizes), 3, True) for toolkit in TOOLKITS]
        session.race(sides)
        row = comparison(f"{self.title}, {count:,} images", sides[0], baseline(sides), 1.0, ROBUST_ACCURACY)
        return record(sides, [row], **job.describe(), batch_sizes=sizes)

    def _ours(self, job: Job) -> Work:
        models, labelled = {name: zoo.ours(name, job.settings.device) for name in self.subjects}, job.draw()

        def work() -> Judge:
            found = robcaps.transfer(models, labelled, "pgd", **job.keywords())
            passes: Counter[str] = Counter()
            for run in [*found.sources.values(), *found.clean.values()]:
                passes.update(peers.passes_of(run.provenance))
            accuracy = float(found.matrix().mean())
            return lambda: {"strength": [accuracy], **per_image(passes, job.images)}

        return work

    def _theirs(self, job: Job, toolkit: str, sizes: list[int]) -> Work:
        models = [peers.Counted(zoo.textbook(name, job.settings.device)) for name in self.subjects]
        (images, labels), batched = job.draw(), list(zip(models, sizes, strict=True))

        def work() -> Judge:
            torch.manual_seed(0)
            clean, accuracies = [peers.correct(model, images, labels, size) for model, size in batched], []
            for source, source_size in batched:
                peer, budget = peers.ATTACKS["pgd"][toolkit], job.budget(self.eps)
                found = peers.examples(peer, source, images, labels, budget, source_size)
                for (model, size), was_right in zip(batched, clean, strict=True):
                    accuracies.append(int((was_right & peers.correct(model, found, labels, size)).sum()) / job.images)
            passes = sum((Counter(model.passes) for model in models), Counter())
            return lambda: {"strength": [statistics.mean(accuracies)], **per_image(passes, job.images)}

        return work
