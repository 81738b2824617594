"""How long a study will take, from a few training steps and passes of each network on this machine."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from statistics import median

import torch

from robcaps.study.data import Library
from robcaps.study.grid import Subject, Task, identify
from robcaps.study.plan import obtain, untrained
from robcaps_core import Choice, RobcapsError, train
from robcaps_core.devices import default_batch_size
from robcaps_core.evaluation import request
from robcaps_core.progress import Advance, Listener, reporting_to

_FEWEST_STEPS, _SECONDS_TIMED = 3, 0.5
# Samples leave an attack as they fall, and a sweep shares work between budgets. These fit 40-step PGD.
_SHARE_OF_PASSES, _GROWTH_WITH_BUDGETS = 0.5, 0.5
_USUAL_MOST_PASSES = 200  # a longer attack is one that spends its limit on few samples
_VERDICTS = 3


class _EnoughError(Exception):
    pass


class _Stopwatch(Listener):
    """Stops a training run once a few of its steps have been timed."""

    def __init__(self) -> None:
        self.steps = 0.0
        self.times: list[float] = []

    @contextmanager
    def task(self, title: str, total: float) -> Iterator[Advance]:
        self.steps = self.steps or total
        yield self._tick

    def note(self, text: str) -> None:
        pass

    def _tick(self, amount: float) -> None:
        self.times.append(_now())
        # The first step warms up.
        if len(self.times) > _FEWEST_STEPS and self.times[-1] - self.times[1] > _SECONDS_TIMED:
            raise _EnoughError


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class Estimator:
    def __init__(self, library: Library, device: torch.device) -> None:
        self._library, self._device = library, device
        self._trainings: dict[str, float] = {}
        self._passes: dict[str, tuple[float, float]] = {}

    def training(self, subject: Subject) -> float:
        if (key := subject.variant) not in self._trainings:
            watch, split = _Stopwatch(), self._library.split(subject.data, "train")
            model = untrained(subject, self._library)
            # A model that cannot be trained takes no time, and the run itself says why.
            with reporting_to(watch), suppress(_EnoughError, RobcapsError):
                train(model, split, recipe=subject.recipe, defence=subject.defences, device=self._device)
            gaps = [later - earlier for earlier, later in itertools.pairwise(watch.times)]
            self._trainings[key] = watch.steps * median(gaps[1:] or gaps or [0.0])
        return self._trainings[key]

    def evaluation(self, task: Task) -> float:
        test = self._library.split(task.test, "test")
        samples = len(request.choose_samples(test, task.samples, task.sample_seed))
        rates = [self._seconds_per_image(subject) for subject in task.subjects]
        forward, gradient = (sum(column) for column in zip(*rates, strict=True))
        if task.attack is None:
            return samples * forward
        _, attack = request.make_attack(task.attack, {})
        budgets = 1 if attack.minimises else len(request.read_budgets(task.eps or None, attack, test))
        if task.is_transfer or attack.minimises:
            passes = float(attack.passes * budgets)
        else:
            passes = max(1, _SHARE_OF_PASSES * min(attack.passes, _USUAL_MOST_PASSES))
            passes *= math.pow(budgets, _GROWTH_WITH_BUDGETS)
        return samples * (_VERDICTS * forward + passes * (gradient if "gradients" in attack.needs else forward))

    def _seconds_per_image(self, subject: Subject) -> tuple[float, float]:
        """Of a forward pass, and of one with its gradient."""
        key = identify([subject.model, subject.routing, subject.data, subject.weights])
        if key not in self._passes:
            bare = replace(subject, defences=(), recipe=Choice("quick"))
            model = obtain(bare, self._library, self._device) if bare.weights else untrained(bare, self._library)
            model = model.to(self._device).eval().requires_grad_(False)
            test = self._library.split(subject.data, "test")
            images, _ = test.batch(slice(default_batch_size(test.shape, self._device)), self._device)
            for _ in range(2):  # the first warms up
                started = _now()
                scores = model(images.requires_grad_())
                halfway = _now()
                if scores.requires_grad:
                    scores.sum().backward()
                self._passes[key] = (halfway - started) / len(images), (_now() - started) / len(images)
        return self._passes[key]
