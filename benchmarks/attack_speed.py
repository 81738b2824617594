"""PGD-40 against the fastest peer on the textbook model: one budget, and a sweep of eight."""

import argparse
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

import robcaps
from benchmarks import peers, subjects
from benchmarks.timing import race
from tests.textbook.models import textbook_twin

STEPS = 40
SWEEP = (0.2, 0.4, 0.6, 0.8, 1.0, 1.3, 1.6, 2.2)  # in units of the budget that half survive


class Contest:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.model, self.images, self.labels = subjects.subject(name, options)
        self.textbook = textbook_twin(self.model).requires_grad_(False)
        self.half = subjects.halving_budget(self.model, self.images, self.labels)
        self.relative_step = self.evaluate([0.0]).attack["relative_step"]
        self.peer, self.batch_size = self._fastest_peer()

    def evaluate(self, budgets: Sequence[float], **options: Any) -> robcaps.Result:
        return robcaps.evaluate(self.model, (self.images, self.labels), "pgd", eps=budgets, steps=STEPS, **options)

    def ours(self, budgets: Sequence[float], **options: Any) -> dict[str, Any]:
        result = self.evaluate(budgets, **options)
        passes = {kind: round(count / result.samples, 1) for kind, count in result.provenance["passes"].items()}
        survivors = [round(point.robust_accuracy * result.samples) for point in result.points]
        return {"survivors": survivors, "passes_per_image": passes, "search": result.provenance["search_precision"]}

    def theirs(self, model: nn.Module, budgets: Sequence[float]) -> dict[str, Any]:
        runs = (peers.Budget(eps, STEPS, eps * self.relative_step) for eps in budgets)
        attack = peers.PGD[self.peer]
        return {
            "survivors": [
                peers.survivors(attack, model, self.images, self.labels, run, self.batch_size) for run in runs
            ]
        }

    def _fastest_peer(self) -> tuple[str, int]:
        """The baseline gets its best batch size, and is the fastest toolkit at that size."""
        count = 64 if self.images.device.type == "cpu" else len(self.images)
        inputs = (self.textbook, self.images[:count], self.labels[:count])

        def fastest(entries: list[tuple[str, int]], steps: int) -> tuple[str, int]:
            budget = peers.Budget(self.half, steps, self.half)
            runs = {
                str(entry): functools.partial(peers.survivors, peers.PGD[entry[0]], *inputs, budget, entry[1])
                for entry in entries
            }
            timings = race(runs, rounds=2)
            return min(entries, key=lambda entry: min(timings[str(entry)].seconds))

        _, batch_size = fastest([("torchattacks", max(1, count // share)) for share in (1, 2, 4, 8)], steps=3)
        return fastest([(name, batch_size) for name in peers.PGD], steps=6)


def main() -> None:
    parser = subjects.parser(__doc__, ["deepcaps", "shallowcaps"], samples=256)
    parser.add_argument("--rounds", type=int, default=3, help="of the single budget")
    parser.add_argument("--sweep-rounds", type=int, default=1)
    parser.add_argument("--compiled", action="store_true", help="also time the peer on the compiled textbook model")
    options = parser.parse_args()
    for name in options.models:
        contest = Contest(name, options)
        one, sweep = [contest.half], [float(f"{contest.half * share:.2g}") for share in SWEEP]
        for budgets, rounds in ((one, options.rounds), (sweep, options.sweep_rounds)):
            if not rounds:
                continue
            contenders = {
                "baseline": functools.partial(contest.theirs, contest.textbook, budgets),
                "robcaps": functools.partial(contest.ours, budgets),
            }
            timings = race(contenders, rounds)
            aside = {}
            if budgets is sweep:
                timings["robcaps"].seconds += race({"again": contenders["robcaps"]}, rounds=2)["again"].seconds
            else:
                aside["robcaps in float32"] = functools.partial(contest.ours, budgets, precision="float32")
                aside["peer on our model"] = functools.partial(contest.theirs, contest.model, budgets)
            if budgets is one and options.compiled:
                compiled: Any = torch.compile(contest.textbook)
                aside["peer on compiled textbook"] = functools.partial(contest.theirs, compiled, budgets)
            timings |= race(aside, rounds=1)
            baseline = timings["baseline"].median
            sides = {
                side: timing.summary() | timing.outcome | {"speed_up": round(baseline / timing.median, 2)}
                for side, timing in timings.items()
            }
            peer = f"{contest.peer}, batch {contest.batch_size}"
            subjects.report(options.device, model=name, images=len(contest.images), budgets=budgets, peer=peer, **sides)


if __name__ == "__main__":
    main()
