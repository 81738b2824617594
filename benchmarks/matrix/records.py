"""What is kept of a cell, and whether it meets its targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.matrix.measuring import Figures
from benchmarks.matrix.racing import Side


@dataclass(frozen=True)
class Strength:
    """What a side achieved, as a list with one figure for each budget. None stands for a failure."""

    name: str
    lower_is_better: bool
    slack: float  # random starts differ between toolkits, so this much is a tie
    slack_is_relative: bool = False

    def is_weaker(self, ours: Sequence[float | None], theirs: Sequence[float | None]) -> bool:
        sign = 1 if self.lower_is_better else -1
        for our, their in zip(ours, theirs, strict=True):
            if their is None:
                continue
            slack = self.slack * (their if self.slack_is_relative else 1)
            if our is None or sign * (our - their) > slack + 1e-12:
                return True
        return False


ROBUST_ACCURACY = Strength("robust accuracy", True, 0.005)
DISTORTION = Strength("median distortion", True, 0.01, slack_is_relative=True)
ACCURACY = Strength("accuracy", False, 0.02)


def comparison(title: str, ours: Side, theirs: Side, target: float | None, strength: Strength | None = None) -> Figures:
    """How many times faster `ours` was. Faster and weaker misses the target."""
    if error := ours.error or theirs.error:
        return {"title": title, "error": error}
    ratio = theirs.median / ours.median
    weaker = bool(strength and strength.is_weaker(ours.runs[0]["strength"], theirs.runs[0]["strength"]))
    return {
        "title": title,
        "ours": ours.name,
        "theirs": theirs.name,
        "strength": strength and strength.name,
        "ratio": ratio,
        "target": target,
        "weaker": weaker,
        "met": None if target is None else ratio >= target and not weaker,
    }


def limit(title: str, value: float, most: float | None, unit: str) -> Figures:
    return {"title": title, "value": value, "most": most, "unit": unit, "met": None if most is None else value <= most}


def record(
    sides: Sequence[Side], comparisons: Sequence[Figures], limits: Sequence[Figures] = (), **job: object
) -> Figures:
    summaries = {side.name: side.summary() for side in sides}
    return {**job, "sides": summaries, "comparisons": list(comparisons), "limits": list(limits)}


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
