"""DeepCaps' class layer alone: the scores, and their gradient for the child poses."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import robcaps
from benchmarks.matrix.cell import Cell, Session
from benchmarks.matrix.measuring import Figures, Judge, RunError, Settings, Work
from benchmarks.matrix.racing import OURS, Side, baseline
from benchmarks.matrix.records import comparison, limit, record
from robcaps_core.evaluation.graphs import Outputs, Replayed
from tests.textbook.models import DynamicLayer

REPLAYED = ", as CUDA graphs"
_WARM_UP_CALLS = 10  # past the capture


@dataclass(frozen=True)
class ClassLayerCell(Cell):
    """On a GPU both sides are warm, and are also timed as CUDA graphs, which is how an evaluation runs the layer."""

    classes: int
    calls: int
    gpu_images: int
    most_memory: float | None = None  # as a share of the textbook form's

    def measure(self, session: Session) -> Figures:
        settings = session.settings
        count, calls = settings.images(64, self.gpu_images), settings.steps(50 if settings.on_gpu else self.calls)
        forms = {OURS: "float32", "robcaps in bfloat16": "bfloat16", "textbook": "textbook"}
        if not settings.has_bfloat16():
            del forms["robcaps in bfloat16"]
        every_side, rows, limits = [], [], []
        for manner in ("", REPLAYED) if settings.on_gpu else ("",):
            set_up = partial(self._set_up, count, settings, replays=bool(manner))
            sides = [
                Side(name + manner, partial(set_up, form), 1 if settings.on_gpu else 3, is_peer=form == "textbook")
                for name, form in forms.items()
            ]
            try:
                session.race(sides, calls)
            except RunError:
                if not manner:
                    raise
                return record(every_side + [side for side in sides if side.error], rows, limits, images=count)
            every_side, textbook = every_side + sides, baseline(sides)
            for side, form in zip(sides[:-1], forms.values(), strict=False):
                title = f"{self.title}, {calls} batches of {count:,}, in {form}{manner}"
                rows.append(comparison(title, side, textbook, 10.0 if settings.on_gpu else 5.0))
                if not manner and not side.error and side.peak_bytes is not None and textbook.peak_bytes:
                    title = f"{self.title}, in {form}: memory as a share of the textbook form's"
                    most = self.most_memory and 100 * self.most_memory
                    limits.append(limit(title, 100 * side.peak_bytes / textbook.peak_bytes, most, "%"))
        return record(every_side, rows, limits, images=count, calls=calls)

    def _set_up(self, count: int, settings: Settings, form: str, *, replays: bool) -> Work:
        rule = robcaps.build_model("deepcaps", shape=(3, 32, 32), classes=self.classes, seed=0).classifier
        layer = (DynamicLayer(rule) if form == "textbook" else rule).eval().requires_grad_(False).to(settings.device)
        shape = count, rule.layer.children, rule.layer.child_size
        poses = (0.25 * torch.randn(shape, generator=torch.Generator().manual_seed(0))).to(settings.device)

        def forward(inputs: Tensor) -> Outputs:
            with torch.autocast(poses.device.type, torch.bfloat16, enabled=form == "bfloat16"):
                scores = layer(inputs)[1] if form == "textbook" else layer(robcaps.Capsules(inputs)).presence()
            return scores, scores

        replayed = Replayed(forward)

        def work() -> Judge:
            inputs = poses.detach().requires_grad_()
            _, scores = replayed(inputs) if replays else forward(inputs)
            (gradient,) = torch.autograd.grad(scores[:, 0].sum(), inputs)
            return lambda: {"gradient_norm": float(gradient.norm())}

        for _ in range(_WARM_UP_CALLS if settings.on_gpu else 0):
            work()
        if not replayed.works:
            raise RunError("The layer could not be captured.")
        return work
