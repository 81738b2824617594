"""What is left of a finished trial."""

from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from robcaps_core.evaluation.trial import Trial


@dataclass(frozen=True)
class TrialRecord:
    """On the CPU, and small enough to store and send. To keep another attribute of `Trial`, add a field of its name."""

    budgets: Tensor
    distance: Tensor
    success: Tensor
    prediction: Tensor
    standing: Tensor
    closest_call: Tensor
    cut_short: Tensor
    had_gradient: Tensor
    had_bad_gradient: Tensor
    runs: int
    notes: dict[str, Tensor]
    adversarial: Tensor  # only of the rows in `pictured`
    pictured: Tensor | None = None  # None stands for every row
    alarms: Tensor | None = None  # under a detector: the alarm on each example that misleads, else NaN

    @classmethod
    def of(cls, trial: Trial, pictured: Tensor | None = None) -> "TrialRecord":
        kept = {field.name: getattr(trial, field.name) for field in fields(cls) if hasattr(trial, field.name)}
        if pictured is not None:
            kept |= {"pictured": pictured, "adversarial": trial.adversarial[pictured]}
        return cls(**_on_cpu(kept))


def _on_cpu(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _on_cpu(item) for name, item in value.items()}
    return value.cpu() if isinstance(value, Tensor) else value
