"""DeepCaps' class layer alone: the scores, and their gradient for the child poses."""

from dataclasses import dataclass
from functools import partial

import torch

import robcaps
from benchmarks.matrix.cell import Cell, Session
from benchmarks.matrix.measuring import Figures, Judge, Settings, Work, isolated
from benchmarks.matrix.racing import OURS, Side, baseline
from benchmarks.matrix.records import comparison, limit, record
from robcaps_core.precision import bfloat16_is_faster
from tests.textbook.models import DynamicLayer


@dataclass(frozen=True)
class ClassLayerCell(Cell):
    classes: int
    calls: int
    most_memory: float | None = None  # as a share of the textbook form's

    def measure(self, session: Session) -> Figures:
        settings = session.settings
        count, target = settings.images(64, 256), 10.0 if settings.on_gpu else 5.0
        forms = {OURS: "float32", "robcaps in bfloat16": "bfloat16", "textbook": "textbook"}
        if not isolated(lambda: bfloat16_is_faster(torch.device(settings.device))):  # no search would emulate it
            del forms["robcaps in bfloat16"]
        sides = [
            Side(name, partial(self._set_up, form, count, settings), 3, is_peer=form == "textbook")
            for name, form in forms.items()
        ]
        calls = settings.steps(10 * self.calls if settings.on_gpu else self.calls)
        session.race(sides, calls)
        textbook, rows, limits = baseline(sides), [], []
        for side in sides[:-1]:
            title = f"{self.title}, {calls} batches of {count}, in {forms[side.name]}"
            rows.append(comparison(title, side, textbook, target))
            if not side.error and side.peak_bytes is not None and textbook.peak_bytes:
                title = f"{self.title}, in {forms[side.name]}: memory as a share of the textbook form's"
                most = self.most_memory and 100 * self.most_memory
                limits.append(limit(title, 100 * side.peak_bytes / textbook.peak_bytes, most, "%"))
        return record(sides, rows, limits, images=count, calls=calls)

    def _set_up(self, form: str, count: int, settings: Settings) -> Work:
        rule = robcaps.build_model("deepcaps", shape=(3, 32, 32), classes=self.classes, seed=0).classifier
        layer = (DynamicLayer(rule) if form == "textbook" else rule).eval().requires_grad_(False).to(settings.device)
        shape = count, rule.layer.children, rule.layer.child_size
        poses = (0.25 * torch.randn(shape, generator=torch.Generator().manual_seed(0))).to(settings.device)

        def work() -> Judge:
            inputs = poses.detach().requires_grad_()
            with torch.autocast(poses.device.type, torch.bfloat16, enabled=form == "bfloat16"):
                scores = layer(inputs)[1] if form == "textbook" else layer(robcaps.Capsules(inputs)).presence()
            (gradient,) = torch.autograd.grad(scores[:, 0].sum(), inputs)
            return lambda: {"gradient_norm": float(gradient.norm())}

        return work
