"""Attacking a model in the middle of its training: the core's victim and trial, without the cost of verdicts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from robcaps_capsules.model import CapsuleModel
from robcaps_core import GradientAttack, Model, TrainingStep, Trial
from robcaps_core.devices import seeded
from robcaps_core.evaluation.borrowing import borrowed
from robcaps_core.evaluation.search_precision import CHECKED_IMAGES
from robcaps_core.evaluation.trial import Samples
from robcaps_core.evaluation.victim import Victim


class Opponent(Victim):
    """A victim for one batch. No result rests on it, so it is not examined, and judges as it searches."""

    def _examine(self, examples: Tensor) -> None:
        self.is_random = self.depends_on_batch = False

    def judge(self, images: Tensor, indices: Tensor) -> Tensor:
        return self.scores(images)


class Unrouted(Model):
    """Scores by its votes alone. An evaluation also routes at each step, to see whether it has succeeded."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        model = self.model
        if isinstance(model, CapsuleModel) and type(model).scores_and_votes is CapsuleModel.scores_and_votes:
            return model.unrouted_scores(model.encode(images))
        return model.scores_and_votes(images)[1]

    def scores_and_votes(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return (votes := self(images)), votes


class Practice(Trial):
    """A trial whose attack runs to its end, and whose product is the images."""

    def offer(self, rows: Tensor, candidates: Tensor, looks_fooled: Tensor) -> Tensor:
        return torch.zeros_like(looks_fooled)

    def examples(self) -> Tensor:
        """Where the attack ends, or a success that it had verified on the way, as between restarts."""
        candidates = self._attack.run(self).detach()
        self._check_allowed(candidates, self.threat.cost(self.images, candidates), self.budgets)
        return torch.where(self.success.view(-1, 1, 1, 1), self.adversarial, candidates)


class Adversary:
    """One attack, for all the batches of a run."""

    def __init__(self, attack: GradientAttack[Any]) -> None:
        self.attack = attack
        self._classes = 0

    def examples(self, step: TrainingStep, budget: float, kind: type[Practice] = Practice) -> Tensor:
        """Adversarial images for a training step. Their random starts come from that step's seed."""
        with self._against(step, budget, int(torch.randint(2**31, ()))) as arguments:
            return kind(*arguments).examples()

    def survivors(self, step: TrainingStep, budget: float) -> Tensor:
        """Which images withstand the attack, from the same starts at every validation."""
        with self._against(step, budget, 0) as arguments:
            trial = Trial(*arguments)
            trial.run()
        return ~trial.success

    @contextmanager
    def _against(self, step: TrainingStep, budget: float, seed: int) -> Iterator[tuple[Any, ...]]:
        """Freeze the model in evaluation mode, on copies of its tensors, and yield what a trial is made from."""
        images, device = step.images.detach(), step.images.device
        with borrowed(step.model, device):
            victim = Opponent(step.model, images, len(images), seed)
            victim.mixed_precision, victim.draws = step.new_precision(), self.attack.options.draws
            if self.attack.options.votes:
                victim.twin = Unrouted(victim.twin)
            if not self._classes:
                self.attack.prepare(step.model.scores_are)
                with seeded(0, device):  # a resumed run comes here at another step, and must draw the same
                    self._classes = victim.scores(images[:2]).shape[1]
            victim.classes = self._classes
            self.attack.examine(victim, images[:CHECKED_IMAGES], step.labels[:CHECKED_IMAGES])
            samples = Samples(images, step.labels, None, torch.arange(len(images)), seed)
            budgets = torch.full((len(images),), budget, dtype=torch.float64, device=device)
            yield victim, self.attack, samples, budgets, lambda amount: None
