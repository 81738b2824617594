"""Timing several contenders against each other."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)
    outcome: Any = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def summary(self) -> dict[str, Any]:
        return {"seconds": round(self.median, 4), "runs": [round(seconds, 4) for seconds in self.seconds]}


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def race(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, Timing]:
    """Run the contenders in turn, round after round, so that a noisy moment costs them all alike."""
    timings = {name: Timing() for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            started = _now()
            timings[name].outcome = contender()
            timings[name].seconds.append(_now() - started)
    return timings
