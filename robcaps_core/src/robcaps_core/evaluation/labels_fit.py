"""Noticing that the labels are not numbered as the model numbers its classes."""

import math
from collections import Counter

from robcaps_core.errors import RobcapsError
from robcaps_core.evaluation.job import Job
from robcaps_core.interfaces.model import REJECTED
from robcaps_core.models.advice import class_order_fix


def is_clear_gain(won: int, lost: int) -> bool:
    """A sign test at three standard deviations, on the samples that a change gets right and those that it spoils."""
    return won > 0 and won - lost >= 3 * math.sqrt(won + lost)


def _names_agree(job: Job) -> bool:
    """Then the numbering is right, however the model errs: the images may be adversarial."""
    card = job.victim.model.card
    return bool(card and card.class_names and card.class_names == job.split.class_names)


def check_classes_match(job: Job) -> None:
    """Refuse a few named classes, numbered among themselves, for a model that knows many more."""
    names, classes = job.split.class_names, job.victim.classes
    if all(name.isdecimal() for name in names) or classes < 2 * len(names) or _names_agree(job):
        return
    strays = int((job.prediction >= len(names)).sum())
    # A weak model with spare outputs is still right now and then in most classes.
    recognised = len(job.labels[job.prediction == job.labels].unique())
    if 2 * strays > len(job) and 2 * recognised <= len(job.labels.unique()):
        raise RobcapsError(
            f"The model scores {classes:,} classes, the data names {len(names):,}, and {strays:,} of {len(job):,} "
            f"predictions are none of those. {class_order_fix(job.split)}"
        )


def class_order_flags(job: Job) -> list[str]:
    """Pair each label with a prediction of its own, commonest first, and see whether that explains the errors."""
    pairs = Counter(zip(job.labels.tolist(), job.prediction.tolist(), strict=True))
    matched: dict[int, int] = {}
    taken = {REJECTED}
    for label, prediction in sorted(pairs, key=lambda pair: (-pairs[pair], pair[0] != pair[1])):
        if label not in matched and prediction not in taken:
            matched[label] = prediction
            taken.add(prediction)
    moved = {label: prediction for label, prediction in matched.items() if label != prediction}
    # Each class's first sample chose its pair, and so is no evidence.
    won = sum(pairs[pair] - 1 for pair in moved.items())
    lost = sum(count for (label, prediction), count in pairs.items() if label == prediction != matched.get(label))
    accuracy = sum(pairs[pair] for pair in matched.items()) / len(job)
    if len(moved) < 2 or accuracy <= 0.5 or not is_clear_gain(won, lost) or _names_agree(job):
        return []
    names, (label, prediction) = job.split.class_names, next(iter(moved.items()))
    is_whole = sorted(matched.values()) == list(range(len(names)))
    order = [names[label] for label in sorted(matched, key=matched.__getitem__)] if is_whole else []
    return [
        f"class-order: with the classes in another order, clean accuracy would be {accuracy:.1%}. For one, the model "
        f"takes label {label}{f' ({names[label]})' if names else ''} for its class {prediction}. "
        + class_order_fix(job.split, order)
    ]
