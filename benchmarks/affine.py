"""`affine` beside Foolbox's SpatialAttack and a dense grid: survivors, queries for each image, and time.

Foolbox cannot zoom, so its comparison is over rotation and shift. The grid is ours, and drops fooled images.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import numpy
import torch
from foolbox.models.pytorch import PyTorchModel
from torch import Tensor, nn

import robcaps
from benchmarks import peers, subjects
from benchmarks.timing import race
from robcaps_attack_affine import Limits
from robcaps_attack_affine.threat import AffineThreat
from robcaps_core.evaluation.request import choose_samples

Tally = tuple[int, int]  # survivors, and images run through the model


def ours(model: nn.Module, images: Tensor, labels: Tensor, budget: float, **options: Any) -> Tally:
    result = robcaps.evaluate(model, (images, labels), "affine", eps=budget, curve_steps=0, **options)
    return int(result.records.survives(budget).sum()), sum(result.provenance["passes"].values())


def spatial_attack(model: nn.Module, images: Tensor, labels: Tensor, budget: float, **options: Any) -> Tally:
    attack, counts = peers.spatial_attack(images.shape[-1], budget, **options), []
    numpy.random.seed(0)
    with torch.no_grad(), model.register_forward_hook(lambda _, given, __: counts.append(len(given[0]))):
        wrapped = PyTorchModel(model, (0, 1), device=images.device)
        fooled = [attack(wrapped, *batch)[2] for batch in zip(images.split(128), labels.split(128), strict=True)]
    return int((~torch.cat(fooled)).sum()), sum(counts)


@torch.no_grad()
def grid(model: nn.Module, images: Tensor, labels: Tensor, budget: float, points: int, **limits: Any) -> Tally:
    threat, queries = AffineThreat(Limits(**limits)), 0
    line = torch.linspace(-budget, budget, points, dtype=torch.float64)
    lattice = torch.cartesian_prod(*(line if free else line.new_zeros(1) for free in threat.transforms.free))
    for shares in torch.cat([lattice.new_zeros(1, 5), lattice]).to(images.device):
        if not len(images):
            break
        queries += len(images)
        moved = threat.render(images, shares.expand(len(images), -1))
        correct = torch.cat([model(batch).argmax(1) for batch in moved.split(128)]) == labels
        images, labels = images[correct], labels[correct]
    return len(images), queries


CONTENDERS: dict[str, Callable[..., Tally]] = {
    "affine-no-zoom": functools.partial(ours, zoom=0),
    "affine-16-no-zoom": functools.partial(ours, zoom=0, queries=16),
    "foolbox-grid": spatial_attack,
    "foolbox-random": functools.partial(spatial_attack, grid_search=False),
    "grid-9-no-zoom": functools.partial(grid, points=9, zoom=0),
    "affine": ours,
    "affine-32": functools.partial(ours, queries=32),
    "grid-3": functools.partial(grid, points=3),
    "grid-5": functools.partial(grid, points=5),
}


def compare(name: str, options: argparse.Namespace) -> None:
    model = robcaps.load_model(name, options.dataset, weights=options.weights, device=options.device)
    test = robcaps.load_dataset(options.dataset)
    images, labels = test.batch(choose_samples(test, options.samples, seed=0), options.device)
    ours(model, images[:8], labels[:8], 1.0)  # pays for the imports and the first allocations
    runs = {key: functools.partial(CONTENDERS[key], model, images, labels, options.eps) for key in options.contenders}
    for contender, timing in race(runs, options.rounds).items():
        survivors, queries = timing.outcome
        figures = {"images": len(images), "survivors": survivors, "queries": round(queries / len(images), 1)}
        subjects.report(options.device, model=name, eps=options.eps, attack=contender, **figures, **timing.summary())


def main() -> None:
    parser = subjects.parser(__doc__, ["lenet"], samples=200)
    parser.add_argument("--weights", help="In place of quick training.")
    parser.add_argument("--eps", type=float, default=0.25, help="The share of the default limits.")
    parser.add_argument("--contenders", nargs="+", default=list(CONTENDERS), choices=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    for name in options.models:
        compare(name, options)


if __name__ == "__main__":
    main()
