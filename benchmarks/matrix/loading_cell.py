"""Reading a folder of JPEGs for the first time, against torchvision's `ImageFolder` in a `DataLoader`."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import robcaps
from benchmarks.loading import BATCH, CLASSES, write_folder
from benchmarks.matrix.cell import Cell, Session
from benchmarks.matrix.measuring import Figures, Judge, Work
from benchmarks.matrix.racing import OURS, Side, baseline
from benchmarks.matrix.records import comparison, record


@dataclass(frozen=True)
class LoadingCell(Cell):
    """One shuffled pass in float batches. robcaps starts with no cache. A loader's workers are not in its memory."""

    images: int
    side: int

    def measure(self, session: Session) -> Figures:
        count = 2 * CLASSES if session.settings.trial else self.images
        cores = min(len(os.sched_getaffinity(0)), 8)
        with tempfile.TemporaryDirectory() as scratch:
            write_folder(folder := Path(scratch, "train"), count, self.side)
            sides = [Side(OURS, lambda: partial(_ours, folder), 3)]
            sides += [Side(f"DataLoader, {n} workers", partial(_theirs, folder, n), 3, True) for n in (0, cores)]
            session.race(sides)
        row = comparison(f"{self.title}, {count:,} images", sides[0], baseline(sides), 1.0)
        return record(sides, [row], images=count, side=self.side)


def _read(batches: Iterable[tuple[Tensor, Tensor]]) -> Judge:
    count = sum(len(images) for images, _ in batches)
    return lambda: {"images_read": count}


def _ours(folder: Path) -> Judge:
    split = robcaps.load_dataset(robcaps.Choice(str(folder), test_share=1))
    return _read(split.batch(indices) for indices in torch.randperm(len(split)).split(BATCH))


def _theirs(folder: Path, workers: int) -> Work:
    return lambda: _read(DataLoader(ImageFolder(folder, ToTensor()), BATCH, shuffle=True, num_workers=workers))
