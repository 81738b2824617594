"""The two sides of an attack: robcaps on its own model, and a peer on the textbook's."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import Tensor, nn

import robcaps
from benchmarks import peers
from benchmarks.matrix import data, zoo
from benchmarks.matrix.measuring import Figures, Judge, Settings, Work
from benchmarks.matrix.records import finite

_STEPS_ARE_CALLED = {"pgd": "steps", "apgd": "steps", "square": "queries", "hail-search": "queries"}


@dataclass(frozen=True)
class Job:
    """What both sides are given. With no budgets, it is a search for the smallest perturbations."""

    settings: Settings
    subject: str
    images: int
    attack: str = "pgd"
    norm: str = "linf"
    budgets: tuple[float, ...] = ()  # in the order that a peer runs them
    steps: int = 40
    options: dict[str, Any] = field(default_factory=dict)  # robcaps' alone
    copies: int = 1

    @property
    def relative_step(self) -> float:
        return min(2.0, max(0.25, 2.5 / self.steps))  # robcaps' default

    def budget(self, eps: float) -> peers.Budget:
        return peers.Budget(eps, self.steps, eps * self.relative_step)

    def keywords(self) -> dict[str, Any]:
        """The same job, as robcaps takes it."""
        keywords: dict[str, Any] = {"eps": self.budgets or None, "device": self.settings.device}
        if self.attack in _STEPS_ARE_CALLED:
            keywords[_STEPS_ARE_CALLED[self.attack]] = self.steps
        if self.attack == "pgd":
            keywords["relative_step"] = self.relative_step
        if self.norm != "linf" or not self.budgets:
            keywords["norm"] = self.norm
        return keywords | self.options

    def draw(self) -> tuple[Tensor, Tensor]:
        device = self.settings.device
        images, labels = data.draw(zoo.SUBJECTS[self.subject].data, self.images, device)
        if not self.budgets:
            kept = peers.correct(zoo.textbook(self.subject, device), images, labels, 16)
            images, labels = images[kept], labels[kept]
        return images.repeat(self.copies, 1, 1, 1), labels.repeat(self.copies)

    def describe(self) -> Figures:
        job = {"subject": self.subject, "images": self.images, "attack": self.attack, "norm": self.norm}
        return job | {"budgets": sorted(self.budgets), "steps": self.steps, "options": self.options}


def per_image(passes: dict[str, int], count: int) -> Figures:
    return {"passes": {kind: total / count for kind, total in passes.items()}}


def ours(job: Job, **options: Any) -> Work:
    model, labelled, keywords = zoo.ours(job.subject, job.settings.device), job.draw(), job.keywords() | options

    def work() -> Judge:
        result = robcaps.evaluate(model, labelled, job.attack, **keywords)
        return lambda: _judged(job, result)

    return work


def _judged(job: Job, result: robcaps.Result) -> Figures:
    if job.budgets:
        strength = [point.robust_accuracy for point in result.points]
    else:
        strength = [_median(torch.from_numpy(result.records.distance))]
    return per_image(peers.passes_of(result.provenance), result.samples) | {
        "strength": strength,
        "clean_accuracy": result.clean_accuracy,
        "search": result.provenance["search_precision"],
        "returned_bytes": _returned_bytes(result),
    }


def _returned_bytes(result: robcaps.Result) -> int:
    held = [*vars(result.records).values(), *(part for example in result.examples for part in vars(example).values())]
    held += [item for group in held if isinstance(group, dict) for item in group.values()]
    return sum(item.nbytes for item in held if isinstance(item, numpy.ndarray | Tensor))


def _median(distances: Tensor) -> float | None:
    return finite(float(distances.median()))


def theirs(job: Job, toolkit: str, batch_size: int, form: str = "textbook") -> Work:
    """`form` is the model that the peer attacks: the `textbook` one, that one `compiled`, or `ours`."""
    settings, peer, (images, labels) = job.settings, peers.of(job.attack, job.norm)[toolkit], job.draw()
    model = (zoo.ours if form == "ours" else zoo.textbook)(job.subject, settings.device).requires_grad_(False)
    apart: Figures = {}
    if form == "compiled":
        started = settings.now()
        model = _compiled(model, peer, images, labels, batch_size, settings)
        apart["compile_seconds"] = settings.now() - started

    def sweep() -> Judge:
        counted, started, laps = peers.Counted(model), settings.now(), []
        numpy.random.seed(0)
        for survivors in peers.sweep(peer, counted, images, labels, [*map(job.budget, job.budgets)], batch_size):
            figures = {"seconds": settings.now() - started, "strength": [survivors / len(images)]}
            laps.append(figures | per_image(counted.passes, len(images)))
        strength = [lap["strength"][0] for _, lap in sorted(zip(job.budgets, laps, strict=True), key=lambda x: x[0])]
        first = {"first_budget": laps[0]} if len(laps) > 1 else {}
        return lambda: {"strength": strength, "passes": laps[-1]["passes"], **first, **apart}

    def minimise() -> Judge:
        counted, (rate, c) = peers.Counted(model), peers.CW_SETTINGS[job.subject]
        torch.manual_seed(0)
        peers.correct(counted, images, labels, batch_size)  # robcaps too must find the clean errors
        found = peers.examples(peer, counted, images, labels, peers.Budget(math.inf, job.steps, rate, c), batch_size)
        distances = peers.distortions(counted, images, labels, found, job.norm, batch_size)
        figures = {"strength": [_median(distances)], "failures": int(distances.isinf().sum())}
        return lambda: figures | per_image(counted.passes, len(images))

    return sweep if job.budgets else minimise


def _compiled(
    model: nn.Module, peer: peers.Peer, images: Tensor, labels: Tensor, batch_size: int, settings: Settings
) -> nn.Module:
    """With every graph that the attack will need already built. A trial only traces them."""
    compiled: Any = torch.compile(model, dynamic=False, backend="eager" if settings.trial else "inductor")
    for size in {len(batch) for batch in images.split(batch_size)}:
        peers.survivors(peer, compiled, images[:size], labels[:size], peers.Budget(0.1, 2, 0.1), size)
    return compiled
