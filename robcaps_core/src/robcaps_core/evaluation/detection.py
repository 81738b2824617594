"""Scoring a model that can reject its input, under an attack that ignores the detector and one that evades it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from robcaps_core.evaluation.job import Job
from robcaps_core.evaluation.metrics import area_under_roc, proportion
from robcaps_core.evaluation.sweep import MinimumSweep, Sweep
from robcaps_core.evaluation.trial import Trial
from robcaps_core.evaluation.trial_record import TrialRecord
from robcaps_core.interfaces.metric import Finding


class DetectionSweep(Sweep):
    """A sample falls if either attack misleads the model unnoticed. Both run every step, at every budget."""

    def __init__(self, job: Job, budgets: Sequence[float]) -> None:
        super().__init__(job, budgets)
        self._clean_alarms = job.alarms.double().numpy()
        self._findings = [Finding.of("false-alarm-rate", proportion(self._clean_alarms > 0), is_share=True)]

    def findings(self, of_attack: list[Finding]) -> list[Finding]:
        return of_attack + self._findings

    def _attack_budgets(self) -> None:
        self._attack.options = replace(self._attack.options, early_stop=False)
        for budget in self.budgets.tolist():
            for kind in ("unaware", "aware"):
                self._findings += self._figures(kind, budget, self._alarms_on_successes(kind, budget))

    def _alarms_on_successes(self, kind: str, budget: float) -> NDArray[numpy.float64]:
        """For each correct sample, the alarm on its example, or NaN if that does not mislead the classifier."""
        job, victim = self._job, self._job.victim
        positions = (job.prediction == job.labels).nonzero()[:, 0]
        budgets = torch.full(positions.shape, budget, dtype=torch.float64)
        alarms = torch.full_like(self.fooled_at, math.nan)
        victim.heeds_alarms = kind == "aware"
        title = f"Attacking {self._where(budget)}, {kind} of the detector"
        for group, trial in job.trials(self._attack, positions, budgets, title, keep=self._keep):
            assert trial.alarms is not None
            alarms[group] = trial.alarms
            self._record(group, trial)
        return alarms[positions].numpy()

    def _keep(self, positions: Tensor, trial: Trial) -> TrialRecord:
        raised = self._job.victim.alarms(trial.adversarial, self._job.indices[positions]).double()
        misleads = trial.reaches_goal(trial.open_rows(), trial.judged)
        trial.distance[raised > 0] = math.inf
        return replace(super()._keep(positions, trial), alarms=raised.masked_fill(~misleads, math.nan).cpu())

    def _figures(self, kind: str, budget: float, alarms: NDArray[numpy.float64]) -> list[Finding]:
        misleads = ~numpy.isnan(alarms)
        figures = {
            "misclassified": proportion(misleads),
            "detection-rate": proportion(alarms[misleads] > 0),
            "AUROC": area_under_roc(alarms[misleads], self._clean_alarms),
            "undetected-success-rate": proportion(alarms <= 0),
        }
        axis, at = ("", None) if math.isinf(budget) else (f"{self._attack.threat.label} budget, {kind} attack", budget)
        return [
            Finding.of(f"{kind}-{name}", figure, is_share=True, axis=axis, at=at) for name, figure in figures.items()
        ]


class MinimumDetectionSweep(MinimumSweep, DetectionSweep):
    def _attack_budgets(self) -> None:
        DetectionSweep._attack_budgets(self)


def sweep_for(job: Job, budgets: Sequence[float], *, minimises: bool) -> Sweep:
    if job.victim.model.rejects:
        return (MinimumDetectionSweep if minimises else DetectionSweep)(job, budgets)
    return (MinimumSweep if minimises else Sweep)(job, budgets)
