"""What to change when data does not fit a model."""

import shlex
from collections.abc import Sequence

from robcaps_core.interfaces.dataset import Split

_MOST_NAMES_SHOWN = 50

LIST_THE_CLASSES = (
    "For an ImageNet model add --set dataset.classes=imagenet; for another, give that option a file of its classes "
    "in order, one to a line."
)


def class_order_fix(split: Split, names: Sequence[str] = ()) -> str:
    """How to number the split's classes as a model does, whose `names` may be known."""
    if names and len(names) <= _MOST_NAMES_SHOWN and not any("," in name for name in names):
        return setting_fix(split, classes=",".join(names)) or f"Number the labels in the order {', '.join(names)}."
    if setting_fix(split, classes=""):
        return LIST_THE_CLASSES
    return "Number the labels as the model numbers its classes."


def setting_fix(split: Split, **options: str) -> str:
    """Advice to set these options, if the split's data set has them."""
    if split.dataset is None or not options.keys() <= split.dataset.choice.options.keys():
        return ""
    return f"Add {' '.join(f'--set dataset.{name}={shlex.quote(value)}' for name, value in options.items())} to fit."


def class_difference(ours: tuple[str, ...], theirs: tuple[str, ...], data: str) -> str:
    if len(ours) != len(theirs):
        return f"The model has {len(ours)} classes, and {data} has {len(theirs)}."
    label = next(label for label, (our, their) in enumerate(zip(ours, theirs, strict=True)) if our != their)
    order = " The classes are the same, in another order." if sorted(ours) == sorted(theirs) else ""
    return f"Class {label} is {ours[label]!r} to the model and {theirs[label]!r} in {data}.{order}"
