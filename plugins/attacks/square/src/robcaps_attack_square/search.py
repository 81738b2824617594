"""The Square attack's random search."""

import bisect
import itertools
import math
from collections.abc import Sequence

import numpy
import torch
from torch import Tensor

from robcaps_attack_square.moves import L2Moves, LinfMoves, Moves, dice_to_move
from robcaps_core import Ball, Trial
from robcaps_core.evaluation.balls import per_sample
from robcaps_core.evaluation.pacing import is_time_to_look
from robcaps_core.evaluation.queries import pick

MOVES: dict[str, Moves] = {"linf": LinfMoves(), "l2": L2Moves()}

# The squares' area is halved after each of these queries, in a schedule of 10,000.
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_DICE_AT_ONCE = 256
_STREAM = 2**20
_WIDEST = 32
_KEPT_IN_A_PASS = 1.25  # moves of one sample, on average: those after the first are wasted
_SPARE_PIXELS = {"cpu": 2**14, "cuda": 2**18}  # a pass of fewer costs little more than its call


class SquareSearch:
    """A search on some `rows` that can be paused, and go on with fewer. `points` and `margins` cover every row.

    `pace` says how many places along the published schedule one query moves.

    Most moves are refused. So where samples are few, a pass scores each one's next several moves, and forgets those
    after the first that is kept. The search visits the same points as it would one query at a time.
    """

    def __init__(
        self, trial: Trial, ball: Ball, rows: Tensor, first_area: float, pace: float, start: Tensor | None = None
    ) -> None:
        self._trial, self._moves = trial, MOVES[ball.name]
        self._first_area, self._pace = first_area, pace
        self._generators = dict(zip(rows.tolist(), trial.generators(rows, _STREAM + (start is None)), strict=True))
        self.points, self.margins = trial.images.clone(), trial.images.new_full((len(trial),), -math.inf)
        self.queries, self.spent = 1, torch.ones_like(trial.labels)
        clean, budgets = trial.images[rows], trial.budgets[rows]
        if start is None:
            dice = self._dice(rows, (self._moves.dice_to_start(clean.shape[1:]),))
            start = ball.project(clean, clean + self._moves.start(clean, budgets.float(), dice), budgets)
        scores = trial.scores(rows, start)
        self.points[rows], self.margins[rows] = start, trial.margin(rows, scores)
        if trial.stops_early:
            trial.offer(rows, start, trial.reaches_goal(rows, scores))
        spare = 0 if trial.is_random else _SPARE_PIXELS.get(rows.device.type, 0)
        self._spare_images, self._kept_share = spare // math.prod(clean.shape[2:]), 0.5

    def run(self, rows: Tensor, until: int) -> None:
        """Go on until each of `rows` is fooled, or has had this many queries."""
        while self.queries < until and len(rows := self._still_open(rows)):
            side, ahead = self._side(0), range(min(_DICE_AT_ONCE, until - self.queries))
            count = bisect.bisect_right(ahead, -side, key=lambda move: -self._side(move))
            kept = self._walk(rows, side, self._dice(rows, (count, dice_to_move(self.points.shape[1:]))))
            self._kept_share = (int(kept) + 2 * self._kept_share) / (len(rows) * count + 2)
            self.queries += count

    def _walk(self, rows: Tensor, side: int, dice: Tensor) -> Tensor:
        """Take each sample through its moves in `dice`, (rows, moves, draws), and count those that are kept."""
        trial, count, dice = self._trial, dice.shape[1], dice.flatten(0, 1)
        clean, budgets, current, best = trial.images[rows], trial.budgets[rows], self.points[rows], self.margins[rows]
        # Places in `dice`. A sample that looks fooled waits for its verdict, with its `stop` where it stands.
        place = torch.arange(len(rows), device=rows.device) * count
        stop = end = place + count
        kept, widest = rows.new_zeros(()), round(min(_WIDEST, _KEPT_IN_A_PASS / max(self._kept_share, 1 / _WIDEST**2)))
        for step in itertools.count():
            width = max(1, min(self._spare_images // len(rows), widest, count - step))
            places = place[:, None] + torch.arange(width, device=rows.device)
            owners, *around = (_repeated(item, width) for item in (rows, clean, current, budgets))
            draws = dice.index_select(0, places.flatten().clamp_max(len(dice) - 1))
            proposed = self._moves.propose(around[0], around[1], around[2], side, draws)
            margins = trial.margin(owners, trial.scores(owners, proposed))
            gains, first = ((margins.view(-1, width) > best[:, None]) & (places < stop[:, None])).max(1)
            if width > 1:
                proposed, margins = (pick(item.unflatten(0, (-1, width)), first) for item in (proposed, margins))
            current, best = proposed.where(per_sample(gains), current), margins.where(gains, best)
            place = (first + 1).where(gains, width).add_(place).minimum(stop)
            kept += gains.sum()
            if trial.stops_early:
                stop = place.where(gains & (best >= 0), stop)
            if not (is_time_to_look(step, rows.device) or step + 1 >= count) or not (place == stop).any():
                continue
            leaves = place == end
            if trial.stops_early:
                leaves |= trial.offer(rows, current, (place == stop) & (best >= 0))
            going, staying = leaves.nonzero()[:, 0], (~leaves).nonzero()[:, 0]
            self.points[rows[going]], self.margins[rows[going]] = current[going], best[going]
            self.spent.index_add_(0, rows[going], (place - end)[going] + count)
            if not len(staying):
                break
            state = (rows, clean, budgets, current, best, place, end)
            rows, clean, budgets, current, best, place, end = (item.index_select(0, staying) for item in state)
            stop = end
        return kept

    def _still_open(self, rows: Tensor) -> Tensor:
        return rows[self._trial.standing[rows]] if self._trial.stops_early else rows

    def _side(self, move: int) -> int:
        height, width = self.points.shape[2:]
        area = self._first_area / 2 ** bisect.bisect_left(_HALVINGS, (self.queries + move - 1) * self._pace)
        return min(max(round(math.sqrt(area * height * width)), 1), height, width)

    def _dice(self, rows: Tensor, shape: Sequence[int]) -> Tensor:
        draws = [self._generators[row].random(shape, dtype=numpy.float32) for row in rows.tolist()]
        return torch.from_numpy(numpy.stack(draws)).to(self.points.device)


def _repeated(values: Tensor, times: int) -> Tensor:
    return values if times == 1 else values.repeat_interleave(times, 0)
