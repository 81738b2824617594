"""Making one adversarial example for each sample, at one budget."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from robcaps_core.evaluation.job import Job
from robcaps_core.interfaces.attack import Attack
from robcaps_core.interfaces.model import is_success


@dataclass(frozen=True)
class Found:
    """One image for each given one. After a failure it is the attack's last try, and `distance` is infinite."""

    adversarial: Tensor
    success: Tensor
    distance: Tensor
    prediction: Tensor


def find_examples(job: Job, attack: Attack[Any], budget: float, title: str) -> Iterator[tuple[Tensor, Found]]:
    """Yield each group's positions in a prepared job, with what was found for them, on the CPU."""
    already = is_success(job.prediction, job.labels, job.targets)
    skips_errors = attack.minimises or (attack.options.early_stop and not job.victim.is_random)
    for group in torch.arange(len(job)).split(job.group_size):
        adversarial = job.split.batch(job.indices[group])[0].cpu()
        success = already[group]
        found = Found(adversarial, success, torch.where(success, 0.0, math.inf).double(), job.prediction[group])
        rows = (~(success & skips_errors) & (budget > 0)).nonzero()[:, 0]
        radii = torch.full(rows.shape, math.inf if attack.minimises else budget, dtype=torch.float64)
        for positions, trial in job.trials(attack, group[rows], radii, title):
            tried = positions - group[0]
            if attack.minimises:
                taken = trial.success & attack.threat.allows(trial.distance, budget)
            else:
                # A clean error is itself a success, which a failed last step must not undo.
                taken = trial.success | ~success[tried] | job.victim.is_random
            for name, column in vars(found).items():
                column[tried[taken]] = getattr(trial, name)[taken]
        yield group, found
