"""Training throughput, against the textbook model in a plain float32 loop with Adam."""

import argparse

import torch

import robcaps
from benchmarks import subjects
from benchmarks.timing import race
from robcaps_core.evaluation.request import choose_samples
from tests.textbook.models import textbook_twin


def compare(name: str, options: argparse.Namespace) -> None:
    split = robcaps.load_dataset(options.dataset, "train")
    images, labels = split.batch(choose_samples(split, options.samples, seed=0), options.device)
    model = robcaps.build_model(name, shape=split.shape, classes=len(split.class_names), seed=0)

    def textbook() -> None:
        twin = textbook_twin(model).to(options.device)
        optimiser = torch.optim.Adam(twin.parameters())
        for batch in torch.randperm(len(images)).split(options.batch_size):
            optimiser.zero_grad()
            twin.loss(images[batch], labels[batch]).backward()
            optimiser.step()

    def ours() -> None:
        recipe = robcaps.Choice("quick", epochs=1, batch_size=options.batch_size, validation=0, optimiser="adam")
        robcaps.train(model, (images, labels), recipe=recipe, device=options.device)

    timings = race({"baseline": textbook, "robcaps": ours}, options.rounds)
    sides = {
        side: timing.summary() | {"images_per_second": round(len(images) / timing.median)}
        for side, timing in timings.items()
    }
    speed_up = round(timings["baseline"].median / timings["robcaps"].median, 2)
    subjects.report(
        options.device, model=name, dataset=options.dataset, batch_size=options.batch_size, speed_up=speed_up, **sides
    )


def main() -> None:
    parser = subjects.parser(__doc__, ["deepcaps", "shallowcaps"], samples=1024)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name in options.models:
        compare(name, options)


if __name__ == "__main__":
    main()
