"""Checking an export before any work, and handing it to its writer."""

import functools
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from robcaps_core.evaluation import request
from robcaps_core.evaluation.balls import Ball
from robcaps_core.exporting import destination, rounding
from robcaps_core.interfaces.attack import Attack
from robcaps_core.interfaces.dataset import Split
from robcaps_core.interfaces.writer import Contents
from robcaps_core.storage import PathLike

FORMAT = 1
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Export:
    path: Path
    read_back: Path  # what to give `load_dataset` or `--dataset`: `path`, or a file in it
    manifest: dict[str, Any] = field(repr=False)


class ExportPlan:
    """What will be saved, and where. Making one refuses all that can be refused without the model."""

    def __init__(
        self,
        split: Split,
        out: PathLike,
        attack: Attack[Any] | None,
        eps: float | str | None,
        samples: int | str | None,
        seed: int,
    ) -> None:
        self.split, self.seed, self._path = split, seed, Path(out).expanduser()
        samples = "all" if samples is None and attack is None else samples
        self.indices = request.choose_samples(split, samples, seed).sort().values
        labels = split.labels[self.indices].long().tolist()
        self._contents = Contents(self.indices.tolist(), labels, tuple(split.class_names), split.shape)
        self._writer = destination.choose_writer(self._path)
        self._writer.check(self._contents)
        self.budget = request.read_budget(eps, attack, split) if attack else 0.0
        on_grid = not split.images.is_floating_point() or all(map(rounding.is_on_grid, self.clean_batches()))
        self._notes = [] if on_grid else ["The clean images are not 8-bit, so rounding moves every pixel a little."]
        if attack and isinstance(attack.threat, Ball):
            rounding.check_room(attack.threat, self.budget, split, self.indices)
            self._notes += rounding.budget_notes(attack.threat, self.budget, on_grid)
        destination.check_is_free(self._path)

    def clean_batches(self) -> Iterator[Tensor]:
        for chunk in self.indices.split(max(1, _VALUES_AT_ONCE // math.prod(self.split.shape))):
            yield self.split.batch(chunk)[0].cpu()

    def write(self, batches: Iterator[Tensor], describe: Callable[[], dict[str, Any]]) -> Export:
        """`describe` gives the rest of the manifest, once the last batch is made."""
        contents = self._contents

        @functools.cache
        def manifest() -> dict[str, Any]:
            content = {"format": FORMAT, "samples": len(self.indices), "notes": self._notes, **describe()}
            content["records"] = {"index": contents.indices, "label": contents.labels, **content.get("records", {})}
            return dict(json.loads(json.dumps(content, allow_nan=False)))

        with destination.newly_created(self._path) as temporary:
            inside = self._writer.write(temporary, contents, batches, manifest)
        return Export(self._path, self._path / inside, manifest())
