"""The state of the fixed-step runs that are still in the batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_WINDOW = 5
_SWINGS, _SWINGS_PER_STEP_LEFT, _SHARE_OF_PROGRESS = 4, 0.5, 0.1


class Runs(NamedTuple):
    """One entry for each run, in every field."""

    rows: Tensor
    clean: Tensor
    budgets: Tensor
    sizes: Tensor
    current: Tensor
    previous: Tensor
    velocity: Tensor
    margins: Tensor  # at the start, and at the last few steps
    taken: Tensor
    looks_fooled: Tensor  # at `previous`
    ended: Tensor

    @classmethod
    def starting(
        cls, rows: Tensor, clean: Tensor, budgets: Tensor, sizes: Tensor, start: Tensor, has_momentum: bool
    ) -> "Runs":
        no = torch.zeros_like(rows, dtype=torch.bool)
        velocity = torch.zeros_like(start if has_momentum else no)
        state = (velocity, start.new_zeros(len(rows), 1 + _WINDOW), torch.zeros_like(rows))
        return cls(rows, clean, budgets, sizes.to(start.dtype), start, start, *state, no, no)

    @property
    def waiting(self) -> Tensor:
        """The runs that must be judged before they go on."""
        return self.looks_fooled | self.ended

    def part(self, chosen: Tensor) -> "Runs":
        places = chosen.nonzero()[:, 0]
        return Runs(*(field.index_select(0, places) for field in self))

    def cut_at(self, count: int) -> tuple["Runs", list["Runs"]]:
        """The first `count` runs and, if there are more, the others."""
        if count == len(self.rows):
            return self, []
        return Runs(*(field[:count] for field in self)), [Runs(*(field[count:] for field in self))]

    @classmethod
    def joining(cls, groups: Sequence["Runs"]) -> "Runs":
        return groups[0] if len(groups) == 1 else cls(*map(torch.cat, zip(*groups, strict=True)))

    def margins_with(self, newest: Tensor) -> Tensor:
        first = torch.where(self.taken == 0, newest, self.margins[:, 0])
        return torch.cat([first[:, None], self.margins[:, 2:], newest[:, None]], 1)

    def have_stalled(self, steps: int) -> Tensor:
        """The runs that have had time to cross the ball, and whose margin has settled far short of zero.

        Far is more than its recent swing could add in the steps that are left, plus a share of the way it has come.
        """
        lowest, highest = self.margins[:, 1:].aminmax(dim=1)
        swings = _SWINGS + _SWINGS_PER_STEP_LEFT * (steps - self.taken)
        hope = swings * (highest - lowest) + _SHARE_OF_PROGRESS * (highest - self.margins[:, 0]).abs()
        had_time = (self.taken > _WINDOW) & (self.taken * self.sizes > 2.001 * self.budgets) & (self.taken < steps)
        return had_time & (highest + hope < 0)
