"""The minimum-norm attacks against Foolbox's and adv-lib's: distortion at equal passes, and time."""

import argparse
import functools
import math
from typing import Any

import torch
from torch import Tensor

import robcaps
from benchmarks import peers, subjects
from benchmarks.timing import race
from robcaps_core.devices import choose_device
from robcaps_core.evaluation.request import choose_samples

CONTESTS = (("deepfool", "l2"), ("deepfool", "linf"), ("ddn", "l2"), ("fmn", "l2"), ("fmn", "linf"), ("cw", "l2"))
LONG_STEPS = {"ddn": 100, "fmn": 100, "cw": 300}
SHORT = {"ddn": {"steps": 10}, "fmn": {"steps": 10}, "cw": {"steps": 10, "searches": 1}}


class Contest:
    def __init__(self, weights: str, samples: int, device: torch.device) -> None:
        self.model = robcaps.load_model(weights=weights, device=device).eval().requires_grad_(False)
        self.name = self.model.card.name
        test = robcaps.load_dataset("cifar10" if self.name == "resnet20" else "mnist-5k")
        images, labels = test.batch(choose_samples(test, 2 * samples, seed=0), device)
        correct = self.model(images).argmax(1) == labels
        self.images, self.labels = images[correct][:samples], labels[correct][:samples]
        self.rate, self.c = peers.CW_SETTINGS.get(self.name, (0.1, 1.0))

    def ours(self, attack: str, norm: str, **options: Any) -> tuple[Tensor, float]:
        """Each image's distortion, and the passes per image."""
        result = robcaps.evaluate(self.model, (self.images, self.labels), attack, norm=norm, **options)
        passes = sum(peers.passes_of(result.provenance).values())
        return torch.from_numpy(result.records.distance), passes / result.samples

    def theirs(self, toolkit: str, attack: str, norm: str, steps: int) -> tuple[Tensor, float]:
        counted, budget = peers.Counted(self.model), peers.Budget(math.inf, steps, self.rate, self.c)
        adversarial = peers.of(attack, norm)[toolkit](counted, self.images, self.labels, budget).detach()
        distance = peers.distortions(self.model, self.images, self.labels, adversarial, norm, len(adversarial))
        return distance, sum(counted.passes.values()) / len(distance)

    def run(self, attack: str, norm: str) -> dict[str, Any]:
        timings = race({"robcaps": functools.partial(self.ours, attack, norm)}, rounds=1)
        steps = math.ceil(timings["robcaps"].outcome[1] / 2)
        others = {
            "foolbox": functools.partial(self.theirs, "foolbox", attack, norm, steps),
            "adv-lib": functools.partial(self.theirs, "adv-lib", attack, norm, steps),
        }
        if attack in LONG_STEPS:
            others["adv-lib, long"] = functools.partial(self.theirs, "adv-lib", attack, norm, LONG_STEPS[attack])
            others["robcaps, short"] = functools.partial(self.ours, attack, norm, **SHORT[attack])
        sides = {}
        for side, timing in (timings | race(others, rounds=1)).items():
            distance, passes = timing.outcome
            sides[side] = {
                "median": float(f"{distance.quantile(0.5, interpolation='lower'):.4g}"),
                "failures": int(distance.isinf().sum()),
                "passes": round(passes),
                "seconds": round(timing.median, 3),
            }
        return sides


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="+", help="checkpoints: resnet20 for cifar10, any other for mnist-5k")
    parser.add_argument("--samples", type=int, nargs="+", required=True, help="one count for each checkpoint")
    parser.add_argument("--device", type=choose_device, default="auto")
    options = parser.parse_args()
    for weights, samples in zip(options.weights, options.samples, strict=True):
        contest = Contest(weights, samples, options.device)
        contest.ours("ddn", "l2", steps=1)  # the first passes build the convolutions' plans
        for toolkit in ("foolbox", "adv-lib"):
            contest.theirs(toolkit, "ddn", "l2", steps=1)
        for attack, norm in CONTESTS:
            sides = contest.run(attack, norm)
            subjects.report(options.device, model=contest.name, images=samples, attack=attack, norm=norm, **sides)


if __name__ == "__main__":
    main()
