"""Survivors of each attack with its defaults, beside torchattacks' at the same budget and steps.

On a capsule model the peer runs on raw lengths and on their logarithms, and its better result counts.
"""

import argparse

from torch import Tensor, nn

import robcaps
from benchmarks import peers, subjects


class LogScores(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images).log()


def compare(name: str, options: argparse.Namespace) -> None:
    model, images, labels = subjects.subject(name, options)
    forms = {"raw": model} | ({"log": LogScores(model).eval()} if model.scores_are == "lengths" else {})
    budgets: dict[str, float] = {}
    for case in options.attacks:
        peer, (attack, _, norm) = peers.TORCHATTACKS[case], case.partition("-")
        if (norm := norm or "linf") not in budgets:
            budgets[norm] = subjects.halving_budget(model, images, labels, norm)
        ours = {}
        for variant in [attack, f"vote-{attack}"] if model.has_votes else [attack]:
            result = robcaps.evaluate(model, (images, labels), variant, eps=budgets[norm], norm=norm)
            ours[variant] = round(result.points[0].robust_accuracy * result.samples)
        budget = peers.Budget(budgets[norm], result.attack["steps"], result.attack["step_sizes"][0])
        theirs = {form: peers.survivors(peer, module, images, labels, budget, 32) for form, module in forms.items()}
        figures = {"images": len(images), "norm": norm, **vars(budget), "robcaps": ours, "torchattacks": theirs}
        subjects.report(options.device, model=name, **figures)


def main() -> None:
    parser = subjects.parser(__doc__, ["deepcaps", "shallowcaps"], samples=256)
    parser.add_argument("--attacks", nargs="+", default=list(peers.TORCHATTACKS), choices=list(peers.TORCHATTACKS))
    options = parser.parse_args()
    for name in options.models:
        compare(name, options)


if __name__ == "__main__":
    main()
