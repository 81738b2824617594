"""Cells that time one attack through the API."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import peers
from benchmarks.matrix import attacking, tuning, zoo
from benchmarks.matrix.attacking import Job
from benchmarks.matrix.cell import Cell, Session
from benchmarks.matrix.measuring import Figures, Settings, isolated, measure
from benchmarks.matrix.racing import OURS, Side, baseline
from benchmarks.matrix.records import DISTORTION, ROBUST_ACCURACY, comparison, limit, record

SWEEP = (1.0, 0.2, 0.4, 0.6, 0.8, 1.3, 1.6, 2.2)  # in units of the budget that half survive, which comes first
FLOAT32 = "robcaps in float32"


@dataclass(frozen=True)
class AttackCell(Cell):
    subject: str
    images: int
    attack: str = "pgd"
    norm: str = "linf"
    steps: int = 40
    shares: Sequence[float] = (1.0,)  # of the budget that half survive; none for a minimum-norm attack
    eps: float | None = None  # in place of that budget
    options: dict[str, Any] = field(default_factory=dict)
    gpu_images: int = 1000
    target: float = 1.0
    gpu_target: float = 1.0
    float32_target: float | None = None
    peer_rounds: int | None = None  # a long cell runs one toolkit this often; else they all run, up to three times
    calls: int = 1
    explained: bool = False  # whether to show the peer on our model and on the compiled one
    rated: bool = False  # whether to show the share of the matrix-product rate

    def job(self, settings: Settings) -> Job:
        tuning.have_trained(self.subject, settings)
        unit = (self.eps or tuning.half_budget(self.subject, self.norm, settings)) if self.shares else 0.0
        budgets = tuple(float(f"{unit * share:.2g}") for share in self.shares)
        count, steps = settings.images(self.images, self.gpu_images), settings.steps(self.steps)
        job = Job(settings, self.subject, count, self.attack, self.norm, budgets, steps, self.options)
        if self.shares:
            return job
        # The toolkits' defaults run from 10 steps to 90,000, so a peer gets as many passes as robcaps takes.
        passes = measure(partial(attacking.ours, job), settings)["passes"]
        return replace(job, steps=math.ceil(sum(passes.values()) / 2))

    def measure(self, session: Session) -> Figures:
        settings, job = session.settings, self.job(session.settings)
        entrants = self.entrants(job)
        ours = Side(OURS, partial(attacking.ours, job), 2 if len(job.budgets) > 1 else 3)
        rivals = [
            Side(f"{toolkit}, batch {size}", partial(attacking.theirs, job, toolkit, size), self.peer_rounds or 3, True)
            for toolkit, size in entrants
        ]
        for side in rivals:
            if lent := session.lent_runs.get(_key(job, job.budgets, side)):
                side.runs.append(lent)
        asides = self._asides(job, *entrants[0])
        session.race(sides := [ours, *rivals, *asides.values()], self.calls)
        best = baseline(sides)
        if lap := best.runs[0].get("first_budget"):
            session.lent_runs[_key(job, job.budgets[:1], best)] = {"peak_bytes": best.runs[0]["peak_bytes"]} | lap

        strength = ROBUST_ACCURACY if self.shares else DISTORTION
        title = f"{self.title}, {job.images:,} image{'s' * (job.images > 1)}"
        on_cpu = self.target if settings.has_bfloat16() else self.float32_target or self.target
        rows = [comparison(title, ours, best, self.gpu_target if settings.on_gpu else on_cpu, strength)]
        if side := asides.get("float32"):
            target = None if settings.on_gpu else self.float32_target
            rows.append(comparison(f"{title}, in float32", side, best, target, strength))
        if self.explained:
            rows.append(comparison(f"{title}, the peer on robcaps' model", asides["ours"], best, None, strength))
            target = 2.0 if settings.on_gpu else None
            rows.append(comparison(f"{title}, against the compiled model", ours, asides["compiled"], target, strength))
        limits = self._shares_of_rate(job, [*filter(None, [ours, asides.get("float32"), best])]) if self.rated else []
        if self.explained and not asides["compiled"].error:
            seconds = asides["compiled"].runs[0]["compile_seconds"]
            limits.append(limit(f"{self.title}: compiling the textbook model, not counted", seconds, None, "s"))
        return record(sides, rows, limits, **job.describe(), calls=self.calls)

    def entrants(self, job: Job) -> list[tuple[str, int]]:
        size = tuning.batch_size(self.subject, job.images, job.settings)
        if self.peer_rounds:
            return [(tuning.fastest_toolkit(self.subject, self.attack, self.norm, size, job.settings), size)]
        # The size was chosen for PGD. A loop that costs more, or that drops images, can prefer them all at once.
        sizes = {size} if self.attack in ("pgd", "fgsm") else {size, job.images}
        return [(toolkit, size) for toolkit in peers.of(self.attack, self.norm) for size in sorted(sizes)]

    def _asides(self, job: Job, toolkit: str, size: int) -> dict[str, Side]:
        sides = {}
        if self.float32_target and job.settings.has_bfloat16():
            sides["float32"] = Side(FLOAT32, partial(attacking.ours, job, precision="float32"), 1)
        if self.explained:
            for form, name in (("ours", "robcaps' model"), ("compiled", "the compiled model")):
                sides[form] = Side(f"{toolkit} on {name}", partial(attacking.theirs, job, toolkit, size, form), 1)
        return sides

    def _shares_of_rate(self, job: Job, sides: list[Side]) -> list[Figures]:
        """The textbook's multiply-adds for the passes made, over what a large matrix product does in that time."""
        per_pass, rates = isolated(partial(_arithmetic, job))
        shares = []
        for side in (side for side in sides if not side.error):
            precision = side.runs[0].get("search", "float32")
            rate = per_pass * job.images * sum(side.runs[0]["passes"].values()) / side.median
            of = f"the {precision} matrix-product rate of {rates[precision] / 1e9:,.0f} GFLOP/s"
            shares.append(limit(f"{self.title}, {side.name}: share of {of}", 100 * rate / rates[precision], None, "%"))
        return shares


def _key(job: Job, budgets: Sequence[float], side: Side) -> tuple[object, ...]:
    return job.subject, job.images, job.attack, job.norm, job.steps, tuple(budgets), side.name


def _arithmetic(job: Job) -> tuple[float, dict[str, float]]:
    """The operations in one forward pass, and those that the device does in a second at each precision."""
    settings = job.settings
    model, (images, _) = zoo.textbook(job.subject, settings.device), job.draw()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(images[:1])
    side, rates = 128 if settings.trial else 8192 if settings.on_gpu else 2048, {}
    for precision in ("float32", "bfloat16") if settings.has_bfloat16() else ("float32",):
        matrix = torch.rand(side, side, device=settings.device).to(getattr(torch, precision))
        rates[precision] = 2 * side**3 / settings.least_seconds(partial(torch.mm, matrix, matrix), 4)
    return counter.get_total_flops(), rates


@dataclass(frozen=True)
class DeadlineCell(AttackCell):
    """A job for a GPU alone, against the clock."""

    most_seconds: float = 0.0

    def runs_with(self, settings: Settings) -> bool:
        return settings.on_gpu

    def measure(self, session: Session) -> Figures:
        job = self.job(session.settings)
        session.race([ours := Side(OURS, partial(attacking.ours, job), 3)])
        row = limit(f"{self.title}, {job.images:,} images", ours.median, self.most_seconds, "s")
        return record([ours], [], [row], **job.describe())


@dataclass(frozen=True)
class GrowthCell(AttackCell):
    """robcaps against itself, at ten times the `steps` or the `images`. The larger job repeats the same images."""

    grows: str = "images"

    def measure(self, session: Session) -> Figures:
        job = self.job(session.settings)
        larger = replace(job, copies=10) if self.grows == "images" else replace(job, steps=10 * job.steps)
        count = getattr(job, self.grows)
        sides = [
            Side(f"{count * times:,} {self.grows}", partial(attacking.ours, each), 3)
            for each, times in ((job, 1), (larger, 10))
        ]
        session.race(sides)
        if failed := next((side for side in sides if side.error), None):
            return record(sides, [{"title": self.title, "error": failed.error}])
        (small, large), rows = sides, []
        if self.grows == "images":
            title = f"{self.title}: time for {large.name} over that for {small.name}"
            rows.append(limit(title, large.median / small.median, 10, "×"))
        if small.peak_bytes is not None and large.peak_bytes is not None:
            returned = large.runs[0]["returned_bytes"] - small.runs[0]["returned_bytes"]
            title = f"{self.title}: memory for {large.name}, after {small.peak_bytes / 1e6:,.1f} MB for {small.name}"
            rows.append(limit(title, large.peak_bytes / 1e6, most_memory(small.peak_bytes, returned) / 1e6, "MB"))
        return record(sides, [], rows, **job.describe())


def most_memory(before: float, returned: float) -> float:
    """What a larger job may hold. Between equal runs, resident memory differs by up to a tenth and 2 MB."""
    return 1.1 * before + 2e6 + max(returned, 0)
