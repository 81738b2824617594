"""Results with chosen outcomes, made from one cheap evaluation."""

import functools
import math
from dataclasses import replace
from hashlib import sha256

import numpy
import torch

import robcaps
from robcaps_core.evaluation.result import Point
from robcaps_core.interfaces.metric import Records
from tests.toys import linear_problem

BUDGETS = (0.1, 0.2)


@functools.cache
def real():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model, images, labels = linear_problem(12, classes=3)
    return robcaps.evaluate(model, (images, labels), "fgsm", eps=list(BUDGETS))


def made(fooled_at, name="net", seed=0, index=None, classes=("a", "b", "c"), **changes):
    """A result whose samples fall at these budgets: 0 is a clean error, and infinity a survivor."""
    fooled_at = numpy.array(fooled_at, dtype=float)
    index = numpy.arange(len(fooled_at)) if index is None else numpy.array(index)
    label = index % 3
    wrong = (label + 1) % 3
    fooled_as = numpy.where(numpy.isfinite(fooled_at), wrong, -1)
    records = Records(
        index, label, label * 0 - 1, numpy.where(fooled_at, label, wrong), fooled_at, fooled_at, fooled_as
    )
    return replace(
        real(),
        **{
            "model": real().model | {"name": name, "weights_sha256": sha256(ascii([seed, name]).encode()).hexdigest()},
            "dataset": real().dataset | {"samples_sha256": str(index.sum()), "class_names": list(classes)},
            "provenance": real().provenance | {"seed": seed},
            "records": records,
            "points": [Point.measure(records, eps) for eps in BUDGETS],
            "flags": [],
            "examples": [item for item in real().examples if item.position < len(index)],
        }
        | changes,
    )


def surviving(outcomes, **keywords):
    """Every sample is correct, and those that are false here fall at the first budget."""
    return made(numpy.where(outcomes, math.inf, BUDGETS[0]), **keywords)
