"""Running a cell's sides in turn, and choosing the baseline among its peers."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from benchmarks.matrix.measuring import Figures, RunError, SetUp

OURS = "robcaps"
STILL_IN_THE_RACE = 1.25  # a peer whose first round took more than this times the best runs no other


@dataclass
class Side:
    name: str
    set_up: SetUp
    rounds: int
    is_peer: bool = False  # whether it may be the baseline
    runs: list[Figures] = field(default_factory=list)  # the first says what it achieved
    error: str | None = None

    @property
    def median(self) -> float:
        return statistics.median(run["seconds"] for run in self.runs)

    @property
    def peak_bytes(self) -> int | None:
        peaks = [run["peak_bytes"] for run in self.runs]
        return None if None in peaks else statistics.median_low(peaks)

    def summary(self) -> Figures:
        if self.error:
            return {"error": self.error}
        times = {"seconds": self.median, "runs": [run["seconds"] for run in self.runs]}
        return self.runs[0] | times | {"peak_bytes": self.peak_bytes}


def race(sides: Sequence[Side], measure: Callable[[Side], Figures]) -> None:
    """Alternate the sides, so that a noisy moment costs them all alike. A side may bring runs with it."""
    for number in range(max(side.rounds for side in sides)):
        for side in sides:
            if side.error or len(side.runs) >= side.rounds or (number and _is_outrun(side, sides)):
                continue
            try:
                side.runs.append(measure(side))
            except RunError as error:
                side.error = str(error)
                if side.name == OURS or (side.is_peer and all(each.error for each in sides if each.is_peer)):
                    raise


def baseline(sides: Sequence[Side]) -> Side:
    """The fastest peer. One that gave up on most images counts only if all did."""
    finished = [side for side in sides if side.is_peer and side.runs and not side.error]
    if not finished:
        raise RunError(next((side.error for side in sides if side.is_peer and side.error), "No peer ran."))
    return min(finished, key=lambda side: (None in side.runs[0].get("strength", ()), side.median))


def _is_outrun(side: Side, sides: Sequence[Side]) -> bool:
    if not side.is_peer or side is (best := baseline(sides)):
        return False
    return None in side.runs[0].get("strength", ()) or side.median > STILL_IN_THE_RACE * best.median
