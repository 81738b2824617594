"""One attack on one group of samples, and the verdict on what it proposes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from robcaps_core.errors import PluginError
from robcaps_core.evaluation.evasion import Goal, spread_of
from robcaps_core.evaluation.ladder import Ladder
from robcaps_core.evaluation.noise import uniform_noise
from robcaps_core.evaluation.objectives import comparable, margin
from robcaps_core.evaluation.victim import BatchObjective, Victim
from robcaps_core.interfaces.attack import Attack, GradientAttack
from robcaps_core.interfaces.model import as_logits, is_success
from robcaps_core.progress import Advance


@dataclass(frozen=True)
class Samples:
    """Images with their labels, any targets, and their positions in the split."""

    images: Tensor
    labels: Tensor
    targets: Tensor | None
    indices: Tensor
    seed: int

    def generators(self, rows: Tensor, stream: int = 0) -> list[numpy.random.Generator]:
        """A generator for each of `rows`, which depends only on the seed, the sample's index and `stream`."""
        return [numpy.random.default_rng([self.seed, index, stream]) for index in self.indices[rows.cpu()].tolist()]

    def noise(self, rows: Tensor, stream: int = 0) -> Tensor:
        """An image of uniform values in [-1, 1] for each of `rows`, which depends on no more than a generator does."""
        return uniform_noise(self.seed, stream, self.indices.to(rows.device)[rows], self.images.shape[1:])


class Probe(NamedTuple):
    """What one gradient pass shows. `looks_fooled` is the search's opinion, not a verdict."""

    objective: Tensor
    gradient: Tensor
    looks_fooled: Tensor
    scores: Tensor  # as the model gives them


class Trial:
    """What `Attack.run` receives. `rows` are positions among the trial's samples, and `budgets` is (N,)."""

    def __init__(
        self,
        victim: Victim,
        attack: Attack[Any],
        samples: Samples,
        budgets: Tensor,
        advance: Advance,
        ladder: Tensor | None = None,
    ) -> None:
        self.images, self.labels, self.targets = samples.images, samples.labels, samples.targets
        self.budgets = budgets.to(victim.device, torch.float64, copy=True)
        given = {name: getattr(self, name) for name in ("images", "labels", "targets", "budgets")}
        self._given = {name: tensor.clone() for name, tensor in given.items() if tensor is not None}
        self.runs = len(budgets)
        self.threat = attack.threat
        self.is_random, self.classes = victim.is_random, victim.classes
        self.generators, self.noise, self.precise = samples.generators, samples.noise, victim.precise
        # A randomised model can miss by luck, so the steps on the way are not held against it.
        self.stops_early: bool = attack.options.early_stop and not victim.is_random and not attack.minimises
        self._victim, self._attack, self._indices = victim, attack, samples.indices
        self._advance = advance
        spread = spread_of(victim.scores(self.images), victim.model.scores_are) if victim.heeds_alarms else None
        self._goal = Goal(self.labels, self.targets, spread)
        self._passes, self._share_of_pass = 0.0, 1.0
        self._expected_passes = attack.passes * (1 if ladder is None else 2)

        # Not fooled at its present budget, which `lower` can change.
        self.standing = torch.ones_like(self.labels, dtype=torch.bool)
        self.adversarial = self.images.clone()
        self.prediction = torch.full_like(self.labels, -1)
        self.judged = self.images.new_zeros(len(self), victim.classes)  # the verdict on `adversarial`, as logits
        self.notes: dict[str, Tensor] = {}
        self.distance = torch.full_like(self.budgets, math.inf)
        self.closest_call = torch.full_like(self.budgets, -math.inf)
        self.gradient_sizes = torch.zeros_like(self.budgets)  # summed over the present run
        self.cut_short = torch.zeros_like(self.standing)  # the present run was given up before its last step
        self._ladder = Ladder(self, ladder, self._given["budgets"]) if ladder is not None and self.stops_early else None
        self._unjudged: Tensor | None = None
        self._has_unjudged = self.standing.new_zeros(len(self) + 1)
        self._concluded = False

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def success(self) -> Tensor:
        """Which samples have a verified example, at any budget."""
        return self.distance.isfinite()

    @property
    def had_gradient(self) -> Tensor:
        return self.gradient_sizes != 0

    @property
    def had_bad_gradient(self) -> Tensor:
        return ~self.gradient_sizes.isfinite()

    @property
    def in_sweep(self) -> bool:
        """Whether samples move between budgets. The sweep then audits the runs that the attack marks `cut_short`."""
        return self._ladder is not None

    def open_rows(self) -> Tensor:
        """The samples that are still to be attacked."""
        return (self.standing if self.stops_early else torch.ones_like(self.standing)).nonzero()[:, 0]

    def next_turn(self, count: int) -> int:
        """How many of `count` candidates the next pass should take to fill whole batches, if the others can wait."""
        taken = self._victim.whole_batches(count)
        self._share_of_pass = taken / count
        return taken

    def note(self, name: str, rows: Tensor, values: Tensor | float) -> None:
        """Keep a number for each of `rows` in the result's records, such as the queries that it took."""
        column = self.notes.setdefault(name, torch.full_like(self.budgets, math.nan))
        column[rows] = torch.as_tensor(values).to(column)

    def scores(self, rows: Tensor, candidates: Tensor) -> Tensor:
        """The search's scores for the candidates, as logits or logarithms: (len(rows), K)."""
        self._count_pass()
        scores = self._victim.scores(self.threat.render(self.images[rows], candidates), self._to_evade(rows))
        return as_logits(scores, self._victim.model.scores_are)

    def probe(self, rows: Tensor, candidates: Tensor, attack: GradientAttack[Any]) -> Probe:
        """The attack's objective and its gradient."""

        def objective(scores: Tensor, batch: slice) -> Tensor:
            return attack.objective(scores, *self._goal.part(rows[batch])[:2])

        return self.follow(rows, candidates, objective, votes=attack.options.votes)

    def follow(self, rows: Tensor, candidates: Tensor, objective: BatchObjective, *, votes: bool = False) -> Probe:
        """Any objective and its gradient. Entries that are not finite become zero, and are flagged."""
        self._count_pass()
        scores, values, gradient = self._victim.gradients(candidates, objective, votes=votes, goal=self._to_evade(rows))
        self.gradient_sizes.index_add_(0, rows, gradient.flatten(1).abs().sum(1).double())
        return Probe(values, gradient.nan_to_num(0.0, 0.0, 0.0), self.reaches_goal(rows, scores), scores)

    def margin(self, rows: Tensor, scores: Tensor) -> Tensor:
        """How far these scores are past the goal: negative until it is reached."""
        return margin(scores, *self._goal.part(rows)[:2])

    def progress(self, rows: Tensor, probe: Probe) -> Tensor:
        """A probe's margin, on a scale that does not saturate."""
        return self.margin(rows, comparable(probe.scores, self._victim.model.scores_are))

    def reaches_goal(self, rows: Tensor, scores: Tensor) -> Tensor:
        """Whether these scores leave the label or, in a targeted trial, pick the target."""
        return is_success(scores.argmax(1), *self._goal.part(rows)[:2])

    def offer(self, rows: Tensor, candidates: Tensor, looks_fooled: Tensor) -> Tensor:
        """Hand in the candidates that look successful. Returns the mask of rows that may now leave the batch."""
        if self.stops_early:
            self.verify(rows[looks_fooled], candidates[looks_fooled])
            return ~self.standing[rows]
        # The attack goes on regardless, so these are judged only if its later candidates fail.
        if not self.is_random:
            if self._unjudged is None:
                self._unjudged = candidates.new_zeros(len(self) + 1, *candidates.shape[1:])
            places = rows.where(looks_fooled, len(self))  # a spare row takes the others, which needs no wait for a GPU
            self._unjudged[places] = candidates.detach()
            self._has_unjudged.index_fill_(0, places, True)
        return torch.zeros_like(looks_fooled)

    def lower(self, rows: Tensor, needed: Tensor | None = None) -> Tensor:
        """In a sweep, move the fooled among `rows` to a smaller budget, and return the mask of those moved.

        An attack that calls this starts them afresh, which keeps its batch full. Otherwise the sweep does it later.
        Given the budgets that they seem to have `needed`, it skips the larger ones; the attack then calls `climb` too.
        """
        return self._ladder.lower(rows, needed) if self._ladder else torch.zeros_like(self.standing[rows])

    def climb(self, rows: Tensor, last_tries: Tensor) -> Tensor:
        """Move the survivors among `rows`, whose runs have ended, up to a skipped budget. Returns their mask."""
        return self._ladder.climb(rows, last_tries) if self._ladder else torch.zeros_like(self.standing[rows])

    def run(self) -> None:
        """Run the attack and judge what it returns."""
        candidates = self._attack.run(self)
        self._check_untouched(slice(None))
        if not isinstance(candidates, Tensor) or len(candidates) != len(self):
            raise PluginError(f"{type(self._attack).__name__}.run must return one candidate for each sample.")
        self.conclude(candidates)
        if self._unjudged is not None:
            rows = (self.standing & self._has_unjudged[:-1]).nonzero()[:, 0]
            self.verify(rows, self._unjudged[rows])
        if self._ladder:
            self._ladder.finish()
        self._advance(len(self) * max(0.0, 1 - self._passes / self._expected_passes))

    def conclude(self, candidates: Tensor) -> None:
        """Judge what the attack returns, once. An attack that reads those verdicts calls this before it returns."""
        if not self._concluded:
            rows, self._concluded = self.open_rows(), True
            self.verify(rows, candidates[rows])

    def verify(self, rows: Tensor, candidates: Tensor) -> None:
        """Have candidates judged now. A success replaces an earlier one; under a minimiser, only a dearer one."""
        if not len(rows):
            return
        self._check_untouched(rows)
        clean, candidates = self.images[rows], candidates.detach()
        images, cost = self.threat.render(clean, candidates), self.threat.cost(clean, candidates).double()
        self._check_allowed(images, cost, self.budgets[rows])
        indices = self._indices[rows.cpu()]
        scores = self._victim.judge(images, indices)
        prediction = self._victim.predict(images, indices, scores)
        fooled = is_success(prediction, *self._goal.part(rows)[:2])
        logits = as_logits(scores, self._victim.model.scores_are)
        self.closest_call[rows] = torch.maximum(self.closest_call[rows], self.margin(rows, logits.double()))
        if self._attack.minimises:
            fooled &= cost < self.distance[rows]
        replaces = fooled | ~self.success[rows]
        self.adversarial[rows[replaces]] = images[replaces]
        self.prediction[rows[replaces]], self.judged[rows[replaces]] = prediction[replaces], logits[replaces].float()
        self.distance[rows[fooled]] = cost[fooled]
        self.standing[rows] &= ~fooled

    def _check_untouched(self, rows: Tensor | slice) -> None:
        for name, kept in self._given.items():
            if not torch.equal(getattr(self, name)[rows], kept[rows]):
                raise PluginError(
                    f"{type(self._attack).__name__} wrote to the trial's {name}, which verdicts rest on. Use a clone."
                )

    def _check_allowed(self, images: Tensor, cost: Tensor, budgets: Tensor) -> None:
        name = type(self._attack).__name__
        if not ((images >= 0) & (images <= 1)).all():
            raise PluginError(f"{name} proposed an image with pixels that are NaN or outside [0, 1].")
        over = ~self.threat.allows(cost, budgets)
        if over.any():
            raise PluginError(f"{name} exceeded its budget of {budgets[over][0]:.7g}, at {cost[over][0]:.7g}.")

    def _to_evade(self, rows: Tensor) -> Goal | None:
        return None if self._goal.spread is None else self._goal.part(rows)

    def _count_pass(self) -> None:
        share, self._share_of_pass = min(self._share_of_pass, self._expected_passes - self._passes), 1.0
        if share > 0:
            self._passes += share
            self._advance(share * len(self) / self._expected_passes)
