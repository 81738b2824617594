"""Attacks written as other toolkits write theirs: on a module, at one budget."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from robcaps_core.attack_options import AttackOptions
from robcaps_core.devices import seeded
from robcaps_core.errors import PluginError, RobcapsError
from robcaps_core.evaluation.balls import Ball, named_ball
from robcaps_core.evaluation.trial import Trial
from robcaps_core.evaluation.victim import Victim
from robcaps_core.interfaces.attack import Attack
from robcaps_core.interfaces.model import as_logits

AnyOptions = TypeVar("AnyOptions", bound=AttackOptions)


class _Exposed(nn.Module):
    """The victim as a module that returns logits. No mode or device that is set on it reaches the model."""

    def __init__(self, victim: Victim) -> None:
        super().__init__()
        self._victim, self.classes = victim, victim.classes
        # Other toolkits find the device by the first parameter.
        self.anchor = nn.Parameter(torch.zeros((), device=victim.device), requires_grad=False)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        victim = self._victim
        differentiated = images.requires_grad and torch.is_grad_enabled()
        victim.passes["gradient" if differentiated else "forward"] += len(images) * victim.draws
        scores = torch.stack([victim.twin(images.clone()).float() for _ in range(victim.draws)]).mean(0)
        return as_logits(scores, victim.model.scores_are)


class PlainAttack(Attack[AnyOptions]):
    """Calls `perturb` once for each batch and budget, in the ball that the option `norm` names."""

    threat: Ball

    def __init__(self, options: AnyOptions) -> None:
        super().__init__(options)
        self.threat = named_ball(getattr(options, "norm", "linf"))
        if options.precision == "bfloat16":
            raise RobcapsError("This attack searches in float32. Drop the option precision.")

    @abstractmethod
    def perturb(self, model: nn.Module, images: Tensor, labels: Tensor, eps: float, targets: Tensor | None) -> Tensor:
        """Adversarial images within `eps` and [0, 1]. The tensors are copies, and global generators are seeded."""

    def examine(self, victim: Victim, images: Tensor, labels: Tensor) -> None:
        self._victim = victim

    def run(self, trial: Trial) -> Tensor:
        candidates, before = trial.images.clone(), self._victim.passes["gradient"]
        for eps in trial.budgets.unique().tolist():
            for rows in (trial.budgets == eps).nonzero()[:, 0].split(self._victim.batch_size):
                candidates[rows] = self._perturb(trial, rows, eps)
        if self._victim.passes["gradient"] > before:
            # One gradient through the trial lets the core flag those that vanish or are not finite.
            self.needs, rows = frozenset({"gradients"}), trial.open_rows()
            trial.follow(rows, candidates[rows], lambda scores, batch: trial.margin(rows[batch], scores))
        return candidates

    def _perturb(self, trial: Trial, rows: Tensor, eps: float) -> Tensor:
        images, targets = trial.images[rows], None if trial.targets is None else trial.targets[rows]
        seed = int(trial.generators(rows[:1])[0].integers(2**32))
        with seeded(seed, images.device), torch.enable_grad():
            found = self.perturb(_Exposed(self._victim), images, trial.labels[rows], eps, targets)
        if not isinstance(found, Tensor) or found.shape != images.shape:
            raise PluginError(f"{type(self).__name__} must return a tensor shaped like the images that it is given.")
        return found.detach().to(images)

    def flags(self, budgets: Sequence[float]) -> list[str]:
        if not self._victim.model.rejects:
            return []
        return ["unaware: this attack sees the scores and not the detector, which then looks too good. Use `auto`."]
