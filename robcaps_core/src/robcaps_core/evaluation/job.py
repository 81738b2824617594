"""The chosen samples of one evaluation, fed to an attack in groups that fit in memory."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from robcaps_core import distributed, fingerprints
from robcaps_core.devices import default_batch_size, derived_seed, reseed
from robcaps_core.errors import RobcapsError
from robcaps_core.evaluation.ledger import Content, Ledger
from robcaps_core.evaluation.objectives import margin
from robcaps_core.evaluation.search_precision import CHECKED_IMAGES, choose_precision
from robcaps_core.evaluation.trial import Samples, Trial
from robcaps_core.evaluation.trial_record import TrialRecord
from robcaps_core.evaluation.victim import Victim
from robcaps_core.interfaces.attack import Attack
from robcaps_core.interfaces.dataset import Split
from robcaps_core.interfaces.model import REJECTED, as_logits
from robcaps_core.progress import listener

# A group is many batches, so that batches stay full as fooled samples leave and verdicts come in bulk.
_GROUP_VALUES = 2**23
_GPU_BYTES_PER_VALUE = 2**11  # a GPU takes as many as fill a fortieth of its memory, in a dozen copies
# On a CPU a trial takes fewer, and a slow one fewer still, since a trial is also what an interruption loses.
_CPU_GROUP_VALUES = 2**19  # an attack holds a dozen copies of them
_GROUP_WORK = 4e13  # weights × pixels × passes: about 150 images of DeepCaps for 40 steps
_FEWEST_BATCHES, _MOST_BATCHES = 2, 32
_TARGET_STREAM, _SEARCH_STREAM = 2**31, 2**32


class Job:
    """A victim and some samples of a split. `positions` count within those samples."""

    def __init__(self, victim: Victim, split: Split, indices: Tensor, seed: int, ledger: Ledger | None = None) -> None:
        self.victim, self.split, self.indices, self.seed = victim, split, indices, seed
        self._ledger = ledger or Ledger()
        distributed.check_same("weights", lambda: fingerprints.tensor_hash(victim.model.parameters()))
        distributed.check_same("samples or seeds", lambda: (split.digest(indices), seed))
        self.labels = split.labels[indices].long().cpu()
        self.targets: Tensor | None = None
        self._check_classes(self.labels, "Label")
        self.group_size = max(victim.batch_size, _group_values(victim.device) // math.prod(split.shape))
        self._batch_size = max(victim.batch_size, default_batch_size(split.shape, victim.device))
        self._largest_chunk = min(_MOST_BATCHES * self._batch_size, self.group_size)
        # Each clean image's prediction, its logit's lead over the next, and any detector's alarm.
        self.prediction, self.lead, self.alarms = self._classify()
        self.zero_gradients, self.bad_gradients = torch.zeros(2, len(indices), dtype=torch.bool)  # of survivors

    def __len__(self) -> int:
        return len(self.indices)

    def prepare(self, attack: Attack[Any], targets: Tensor | None) -> str:
        """Settle the attack's options and targets, and return the precision that it will search in."""
        distributed.check_same("attacks", lambda: (type(attack).__name__, attack.options))
        attack.prepare(self.victim.model.scores_are)
        if attack.options.targeted:
            self.targets = self._draw_targets() if targets is None else targets[self.indices]
            self._check_classes(self.targets, "Target")
            if (self.targets == self.labels).any():
                index = int(self.indices[self.targets == self.labels][0])
                raise RobcapsError(f"The target of sample {index} is its own label. Choose another class.")
        images, labels = self.split.batch(self.indices[:CHECKED_IMAGES], self.victim.device)
        self.victim.draws = attack.options.draws if self.victim.is_random else 1
        attack.examine(self.victim, images, labels)
        precision = choose_precision(self.victim, attack, images, labels, len(self))
        self._batch_size = max(self._batch_size, self.victim.batch_size)  # a light model's batches have grown
        return precision

    def trials(
        self,
        attack: Attack[Any],
        positions: Tensor,
        budgets: Tensor,
        title: str,
        ladder: Tensor | None = None,
        keep: Callable[[Tensor, Trial], TrialRecord] = lambda group, trial: TrialRecord.of(trial),
    ) -> Iterator[tuple[Tensor, TrialRecord]]:
        """Attack each position at its own budget, and yield each group's positions with what is kept of its trial.

        A group may have been attacked by another process, or by an earlier run.
        """
        distributed.check_same("budgets", budgets.tolist)
        if not len(positions):
            return
        tallies = [self.victim.passes, *(item for item in vars(attack).values() if isinstance(item, Counter))]
        with listener().task(title, len(positions)) as advance:

            def run(pairs: Tensor) -> Content:
                group = pairs[:, 0].long()
                # The draws of a randomised model must not depend on which groups this process has run.
                reseed(derived_seed(self.seed, _SEARCH_STREAM + int(self.indices[group[0]])), self.victim.device)
                trial = Trial(self.victim, attack, self.samples(group), pairs[:, 1], advance, ladder)
                trial.run()
                return vars(keep(group, trial))

            tasks = torch.stack([positions.double(), budgets], 1)
            for pairs, content in self._ledger.chunks(tasks, self._trial_size(attack), run, tallies, advance):
                group, record = pairs[:, 0].long(), TrialRecord(**content)
                if "gradients" in attack.needs:
                    self.zero_gradients[group[record.standing & ~record.had_gradient]] = True
                    self.bad_gradients[group[record.standing & record.had_bad_gradient]] = True
                yield group, record

    def samples(self, positions: Tensor) -> Samples:
        images, labels = self.split.batch(self.indices[positions], self.victim.device)
        targets = None if self.targets is None else self.targets[positions].to(self.victim.device)
        return Samples(images, labels, targets, self.indices[positions], self.seed)

    def _trial_size(self, attack: Attack[Any]) -> int:
        """Whole batches. No clock is asked, so that groups, and with them rounding, are the same in every run."""
        if self.victim.device.type != "cpu":
            return self.group_size
        weights = sum(weight.numel() for weight in self.victim.model.parameters())
        work = weights * math.prod(self.split.shape[1:]) * attack.passes * self.victim.draws
        most = min(_GROUP_WORK / max(work, 1), _CPU_GROUP_VALUES / math.prod(self.split.shape), self._largest_chunk)
        batches = max(round(most / self._batch_size), _FEWEST_BATCHES)
        return min(batches * self._batch_size, self.group_size)

    def _classify(self) -> list[Tensor]:
        victim = self.victim
        with listener().task("Scoring clean images", len(self)) as advance:

            def of_batch(indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
                images, _ = self.split.batch(indices, victim.device)
                scores = victim.judge(images, indices)
                classes = scores.argmax(1)
                lead = -margin(as_logits(scores, victim.model.scores_are), classes, None)
                alarms = victim.alarms(images, indices) if victim.heeds_alarms else torch.zeros_like(lead)
                advance(len(indices))
                return classes.masked_fill(alarms > 0, REJECTED), lead, alarms

            def run(group: Tensor) -> Content:
                return {"columns": _joined(map(of_batch, group.split(victim.batch_size)))}

            groups = self._ledger.chunks(self.indices, self._largest_chunk, run, [victim.passes], advance)
            return _joined(content["columns"] for _, content in groups)

    def _draw_targets(self) -> Tensor:
        generators = (numpy.random.default_rng([self.seed, index, _TARGET_STREAM]) for index in self.indices.tolist())
        offsets = torch.tensor([int(generator.integers(1, self.victim.classes)) for generator in generators])
        return (self.labels + offsets) % self.victim.classes

    def _check_classes(self, classes: Tensor, what: str) -> None:
        if classes.max() >= self.victim.classes:
            raise RobcapsError(
                f"{what} {int(classes.max())} is out of range: the model scores {self.victim.classes} classes, "
                "counted from 0."
            )


def _group_values(device: torch.device) -> int:
    if device.type != "cuda":
        return _GROUP_VALUES
    return int(torch.cuda.get_device_properties(device).total_memory) // _GPU_BYTES_PER_VALUE


def _joined(parts: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    return [torch.cat(column).cpu() for column in zip(*parts, strict=True)]
