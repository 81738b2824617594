"""A subject's budgets, and the peers' best batch size and toolkit. Each is found once, and kept beside the weights."""

import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor, nn

import robcaps
from benchmarks import peers
from benchmarks.matrix import data, zoo
from benchmarks.matrix.measuring import Settings, isolated
from robcaps_core import storage


def have_trained(subject: str, settings: Settings) -> None:
    if not zoo.weights(subject).exists():
        isolated(functools.partial(zoo.train_if_missing, subject, settings.device))


def _kept(subject: str, key: str, find: Callable[[], Any]) -> Any:
    path = zoo.findings(subject)
    known = json.loads(path.read_bytes()) if path.exists() else {}
    if key not in known:
        known[key] = isolated(find)
        storage.write_json(path, known)
    return known[key]


def half_budget(subject: str, norm: str, settings: Settings) -> float:
    """The budget that half of the correctly classified images survive, to two digits."""

    def find() -> float:
        images = data.draw(zoo.SUBJECTS[subject].data, zoo.SUBJECTS[subject].sounded, settings.device)
        records = robcaps.evaluate(zoo.ours(subject, settings.device), images, "fmn", norm=norm, steps=10).records
        return float(f"{numpy.median(records.distance[records.correct]):.2g}")

    return _kept(subject, f"half survive under {norm}", find)


def batch_size(subject: str, count: int, settings: Settings) -> int:
    """The best of the doubling sizes for PGD on the textbook model.

    Each is timed in a fresh process, as a run is, since the allocator's history can favour one size by a third.
    """
    if count <= 4 or settings.trial:
        return count

    def cost(size: int) -> float:
        try:
            return _seconds(peers.TORCHATTACKS["pgd"], *_textbook_job(subject, size, settings), 3, settings) / size
        except torch.OutOfMemoryError:
            return sys.float_info.max

    smallest, largest = (64, count) if settings.on_gpu else (4, min(count, 512))
    sizes = [smallest * 2**power for power in range(count.bit_length()) if smallest * 2**power < largest]
    costs: dict[int, float] = {}
    for size in [*sizes, largest]:
        key = f"seconds an image at batch {size} on {settings.hardware}"
        costs[size] = _kept(subject, key, functools.partial(cost, size))
        if costs[size] * size > 0.8 and costs[size] > 1.2 * min(costs.values()):  # slow, and getting worse
            break
    return min(costs, key=costs.__getitem__)


def fastest_toolkit(subject: str, attack: str, norm: str, size: int, settings: Settings) -> str:
    """By a few steps on one batch, for the cells that are too long to run on every toolkit."""
    toolkits = peers.of(attack, norm)

    def find() -> str:
        job = _textbook_job(subject, size, settings)
        # Each goes twice, in turn, since the first to run warms the model up for the rest.
        times = [(_seconds(peer, *job, 4, settings, repeats=1), name) for name, peer in 2 * [*toolkits.items()]]
        return min(times)[1]

    if len(toolkits) == 1 or settings.trial:
        return next(iter(toolkits))
    return _kept(subject, f"toolkit for {attack}, {norm}, batch {size} on {settings.hardware}", find)


def _textbook_job(subject: str, count: int, settings: Settings) -> tuple[nn.Module, Tensor, Tensor]:
    return zoo.textbook(subject, settings.device), *data.draw(zoo.SUBJECTS[subject].data, count, settings.device)


def _seconds(
    peer: peers.Peer, model: nn.Module, images: Tensor, labels: Tensor, steps: int, settings: Settings, repeats: int = 2
) -> float:
    return settings.least_seconds(lambda: peer(model, images, labels, peers.Budget(0.1, steps, 0.025)), repeats)
