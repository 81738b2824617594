"""What every data set promises. These checks read its real files."""

import torch

import robcaps_core as robcaps
from robcaps.plugin_kit.contracts.check import Rules, refusal, require
from robcaps_core import Choice, Split
from robcaps_core.datasets import SPLITS, as_split, class_count, open_dataset
from robcaps_core.devices import seeded
from robcaps_core.models import seen
from robcaps_core.options import parse_count, parse_number
from robcaps_core.plugins.registry import registry

CHECKS = Rules()

_READ = "`load` must return a `robcaps.Split` of tensors: uint8 images (N, C, H, W), and int64 labels (N,)."
_COMPARED = 512


def _spread(split: Split) -> torch.Tensor:
    return torch.arange(0, len(split), max(1, len(split) // _COMPARED))


def _only_tests(choice: Choice) -> str | None:
    """Its reason for having no training split."""
    return refusal(lambda: robcaps.load_dataset(choice, "train"))


@CHECKS.rule(_READ, [(name,) for name in SPLITS])
def gives_images_and_labels(choice: Choice, name: str) -> str | None:
    if name == "train" and (reason := _only_tests(choice)):
        return reason
    split = as_split(choice, name)
    split.batch(_spread(split))
    return None


@CHECKS.rule(_READ)
def is_the_same_each_time(choice: Choice) -> None:
    digests = set()
    for seed in (1, 2):
        with seeded(seed, torch.device("cpu")):
            test = robcaps.load_dataset(choice, "test")
            digests.add(test.digest(_spread(test)))
    require(len(digests) == 1, "Two loads differ. Sort the files, and draw from a generator with a fixed seed.")


@CHECKS.rule(_READ)
def has_splits_that_match_and_do_not_overlap(choice: Choice) -> str | None:
    if reason := _only_tests(choice):
        return reason
    train, test = (robcaps.load_dataset(choice, name) for name in SPLITS)
    require(
        (train.shape, train.class_names, class_count(train)) == (test.shape, test.class_names, class_count(test)),
        "The splits differ in their images' shape or their classes. Give both the same shape and `class_names`.",
    )
    share = seen.share_seen(test, seen.remember(train))
    require(share <= 0.2, f"About {share:.0%} of the test images are training images. Divide them by `split`.")
    return None


@CHECKS.rule("`budgets` maps a threat model's name to numbers on the scale [0, 1], and `samples` is a count.")
def suggests_valid_defaults(choice: Choice) -> None:
    dataset = open_dataset(choice)
    parse_count(dataset.samples, "`samples`")
    for name, budgets in dataset.budgets.items():
        for budget in budgets:
            registry().create("threat", name).check_budget(parse_number(budget, "A budget"))
