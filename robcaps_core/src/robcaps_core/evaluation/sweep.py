"""Attacking at several budgets without repeating work."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy
import torch
from torch import Tensor

from robcaps_core.evaluation.job import Job
from robcaps_core.evaluation.metrics import distortion
from robcaps_core.evaluation.trial import Trial
from robcaps_core.evaluation.trial_record import TrialRecord
from robcaps_core.interfaces.attack import Attack
from robcaps_core.interfaces.metric import Finding, Records

AUDITED_SHARE = 0.05
FEWEST_AUDITED = 32
PICTURED_SAMPLES = 10


class Sweep:
    """Finds the smallest of the `budgets` at which each correctly classified sample is fooled.

    An example found at one budget is valid at every larger one. The converse, that a survivor also survives
    smaller budgets, saves most of the time and is only an inference, so it is audited. So are the runs that the
    attack cut short as hopeless.
    """

    _attack: Attack[Any]

    def __init__(self, job: Job, budgets: Sequence[float]) -> None:
        self._job = job
        self.budgets = torch.tensor([budget for budget in budgets if budget > 0], dtype=torch.float64)
        correct = job.prediction == job.labels
        self.fooled_at = torch.where(correct, math.inf, 0.0).double()
        self.distance = self.fooled_at.clone()
        self.fooled_as = torch.where(correct, -1, job.prediction)
        self._attacked = torch.zeros(len(job), len(self.budgets), dtype=torch.bool)
        self._cut_short = torch.zeros_like(self._attacked)
        self._closest_call = torch.full_like(self.fooled_at, -math.inf)
        self._runs = self.audited = self.audit_breaks = 0
        self.examples: dict[int, Tensor] = {}
        self._notes: dict[str, Tensor] = {}
        self._largest_tried = torch.zeros_like(self.fooled_at)

    def run(self, attack: Attack[Any]) -> None:
        self._attack = attack
        self._attack_budgets()

    def _attack_budgets(self) -> None:
        attack = self._attack
        if attack.infers_survivors and not attack.options.exhaustive and not self._job.victim.is_random:
            self._descend()
            if not self._looks_masked():
                self._audit()
                if not self.audit_breaks and not self._looks_masked():
                    return
        self._attacked &= ~self._cut_short
        for level in range(len(self.budgets)):
            self._attack_level(level, self._untested()[:, level])

    def records(self) -> Records:
        job = self._job
        targets = torch.full_like(job.labels, -1) if job.targets is None else job.targets
        columns = (job.indices, job.labels, targets, job.prediction, self.fooled_at, self.distance, self.fooled_as)
        arrays: list[Any] = [column.numpy() for column in columns]
        return replace(Records(*arrays), notes={name: column.numpy() for name, column in self._notes.items()})

    def findings(self, of_attack: list[Finding]) -> list[Finding]:
        return of_attack

    def summary(self) -> dict[str, int]:
        """How many (sample, budget) pairs were attacked, inferred, cut short and audited."""
        counts = {
            "attacked": self._runs,
            "inferred": int(self._untested().sum()),
            "cut_short": int(self._given_up().sum()),
        }
        return counts | {"audited": self.audited, "audit_breaks": self.audit_breaks}

    def unbounded_survivors(self) -> int:
        unbounded = any(self._attack.threat.is_unbounded(b, self._job.split.shape) for b in self.budgets.tolist())
        return int(self.fooled_at.isinf().sum()) if unbounded else 0

    def _untested(self) -> Tensor:
        """The (sample, budget) pairs that count as survived and were not attacked."""
        return (self.fooled_at[:, None] > self.budgets) & ~self._attacked

    def _given_up(self) -> Tensor:
        return (self.fooled_at[:, None] > self.budgets) & self._cut_short

    def _descend(self, *, in_one_batch: bool = True) -> None:
        for level in reversed(range(len(self.budgets))):
            fooled_above = self.fooled_at <= (self.budgets[level + 1] if level + 1 < len(self.budgets) else math.inf)
            self._attack_level(level, fooled_above & self._untested()[:, level], descending=in_one_batch and level > 0)

    def _looks_masked(self) -> bool:
        return bool(self._job.zero_gradients.any() or self._job.bad_gradients.any() or self.unbounded_survivors())

    def _audit(self) -> None:
        """Attack some doubtful pairs in full: the closest calls of each kind, and a seeded draw."""
        inferred, given_up = self._untested(), self._given_up()
        positions, levels = (inferred | given_up).nonzero().unbind(1)
        count = min(len(positions), max(FEWEST_AUDITED, math.ceil(AUDITED_SHARE * len(positions))))
        was_cut = given_up[positions, levels].numpy()
        levels_below_survival = (inferred.sum(1)[positions] - levels).clamp_min(0)
        by_closeness = numpy.lexsort((-self._closest_call[positions].numpy(), levels_below_survival.numpy()))
        closest = by_closeness[was_cut[by_closeness]][: count // 4]
        closest = numpy.concatenate([closest, by_closeness[~was_cut[by_closeness]][: count // 2 - len(closest)]])
        others = numpy.random.default_rng(self._job.seed).permutation(numpy.setdiff1d(by_closeness, closest))
        chosen = torch.from_numpy(numpy.concatenate([closest, others])[:count])
        self._attack_pairs(positions[chosen], levels[chosen], "Auditing inferred survivors")
        fell = self.fooled_at[:, None] <= self.budgets
        self.audited, self.audit_breaks = count, int((fell & inferred).any(1).sum())
        if (fell & given_up).any() and not self.audit_breaks:
            # Giving up is unsafe on this model. Outside a descending batch no run is cut short.
            self._attacked &= ~self._cut_short
            self._descend(in_one_batch=False)

    def _attack_level(self, level: int, chosen: Tensor, *, descending: bool = False) -> None:
        positions = chosen.nonzero()[:, 0]
        title = f"Attacking {self._where(float(self.budgets[level]))}{' and below' * descending}"
        self._attack_pairs(positions, torch.full_like(positions, level), title, self.budgets if descending else None)

    def _where(self, budget: float) -> str:
        return f"at {self._attack.threat.label} {budget:.4g}"

    def _attack_pairs(self, positions: Tensor, levels: Tensor, title: str, ladder: Tensor | None = None) -> None:
        for group, trial in self._job.trials(self._attack, positions, self.budgets[levels], title, ladder, self._keep):
            self._record(group, trial)

    def _keep(self, positions: Tensor, trial: Trial) -> TrialRecord:
        """All that `_record` needs. Only the first few samples that are fooled can end up pictured."""
        success = trial.success.cpu()
        first = torch.isin(positions, positions[success].unique()[:PICTURED_SAMPLES])
        return TrialRecord.of(trial, (success & first).nonzero()[:, 0])

    def _record(self, positions: Tensor, trial: TrialRecord) -> None:
        self._runs += trial.runs
        pairs = positions, torch.searchsorted(self.budgets, trial.budgets)
        self._attacked[pairs], self._cut_short[pairs] = True, trial.cut_short
        self._closest_call[positions[trial.standing]] = trial.closest_call[trial.standing]
        self._keep_notes(positions, trial)
        # An example may be cheaper than its budget, and then settles smaller budgets too.
        smallest = self.budgets[self._attack.threat.allows(trial.distance[:, None], self.budgets).int().argmax(1)]
        assert trial.pictured is not None
        pictures = dict(zip(trial.pictured.tolist(), trial.adversarial, strict=True))
        # One by one, since an audit may hold a sample twice, and through NumPy, which indexes far sooner.
        fooled_at, distance, fooled_as = self.fooled_at.numpy(), self.distance.numpy(), self.fooled_as.numpy()
        columns = (column.tolist() for column in (positions, smallest, trial.distance, trial.prediction))
        for row, (position, budget, cost, prediction) in enumerate(zip(*columns, strict=True)):
            if cost < distance[position]:
                fooled_at[position], distance[position], fooled_as[position] = budget, cost, prediction
                if row in pictures:
                    self._picture(position, pictures[row])

    def _keep_notes(self, positions: Tensor, trial: TrialRecord) -> None:
        """A sample's notes are from the trial of its cheapest example or, if it has none, of its largest budget."""
        budgets, distance, earlier = trial.budgets, trial.distance, self.distance[positions]
        kept = (distance < earlier) | (earlier.isinf() & (budgets >= self._largest_tried[positions]))
        self._largest_tried.scatter_reduce_(0, positions, budgets, "amax")
        for name, values in trial.notes.items():
            column = self._notes.setdefault(name, torch.full_like(self.fooled_at, math.nan))
            column[positions[kept]] = values[kept]

    def _picture(self, position: int, adversarial: Tensor) -> None:
        """Keep the examples of the first few samples that are fooled."""
        if len(self.examples) < PICTURED_SAMPLES or position <= max(self.examples):
            self.examples[position] = adversarial.clone()
        if len(self.examples) > PICTURED_SAMPLES:
            del self.examples[max(self.examples)]


class MinimumSweep(Sweep):
    """Under a minimum-norm attack one run with no limit settles every budget: a sample falls at its example's cost."""

    def __init__(self, job: Job, budgets: Sequence[float]) -> None:
        super().__init__(job, [math.inf])

    def run(self, attack: Attack[Any]) -> None:
        super().run(attack)
        self.fooled_at = self.distance.clone()

    def findings(self, of_attack: list[Finding]) -> list[Finding]:
        return distortion(self.records()) + super().findings(of_attack)

    def _attack_budgets(self) -> None:
        self._attack_level(0, self.fooled_at.isinf())

    def _where(self, budget: float) -> str:
        return f"for the least {self._attack.threat.label}"
