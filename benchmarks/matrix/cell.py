"""What all cells share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks.matrix import racing
from benchmarks.matrix.measuring import Figures, Settings, measure
from benchmarks.matrix.racing import Side


@dataclass
class Session:
    settings: Settings
    # A sweep's baseline starts at the budget that half survive, which is one round of another cell: by job and peer.
    lent_runs: dict[tuple[object, ...], Figures] = field(default_factory=dict)

    def race(self, sides: Sequence[Side], calls: int = 1, *, judge_all: bool = False) -> None:
        for side in sides:
            side.rounds = self.settings.rounds(side.rounds)

        def run(side: Side) -> Figures:
            return measure(side.set_up, self.settings, calls=calls, judged=judge_all or not side.runs)

        racing.race(sides, run)


@dataclass(frozen=True)
class Cell(ABC):
    name: str
    title: str

    def runs_with(self, settings: Settings) -> bool:
        return True

    @abstractmethod
    def measure(self, session: Session) -> Figures:
        """The cell's `record`."""
