"""`auto` on models that mask their gradients, beside torchattacks' PGD: survivors and flags."""

import argparse
from collections.abc import Callable

from torch import Tensor, nn

import robcaps
from benchmarks import peers, reference, subjects
from benchmarks.auto import CASES
from robcaps_core.devices import choose_device

# Whole grey levels, so that rounding neither adds to the budget nor takes from it.
BUDGETS = {"lenet": 20 / 255, "resnet20": 1 / 255}
MASKS: dict[str, Callable[[nn.Module, Tensor], Tensor]] = {
    "bare": lambda model, images: model(images),
    "input rounding": lambda model, images: model((images * 255).round() / 255),
    "logits x 1000": lambda model, images: 1000 * model(images),
    "softmax output": lambda model, images: model(images).softmax(1),
    "all three": lambda model, images: (1000 * model((images * 255).round() / 255)).softmax(1),
}


class Masked(nn.Module):
    def __init__(self, model: nn.Module, mask: str) -> None:
        super().__init__()
        self.model, self.mask = model, mask

    def forward(self, images: Tensor) -> Tensor:
        return MASKS[self.mask](self.model, images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--device", type=choose_device, default="auto")
    options = parser.parse_args()
    for name, eps in BUDGETS.items():
        model, images, labels = reference.subject(name, CASES[name], options.device)
        images, labels = images[: options.samples], labels[: options.samples]
        for mask in MASKS:
            masked = Masked(model, mask).eval()
            result = robcaps.evaluate(masked, (images, labels), "auto", eps=eps)
            theirs = peers.survivors(
                peers.TORCHATTACKS["pgd"], masked, images, labels, peers.Budget(eps, 20, eps / 4), 32
            )
            subjects.report(
                options.device,
                model=name,
                mask=mask,
                auto=result.points[0].robust_accuracy,
                torchattacks=theirs / len(images),
                flags=[flag.partition(":")[0] for flag in result.flags],
            )


if __name__ == "__main__":
    main()
