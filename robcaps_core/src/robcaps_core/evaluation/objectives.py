"""The objectives that every gradient attack can count on."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from robcaps_core.interfaces.attack import Objective
from robcaps_core.interfaces.model import ScoreKind, as_logits


def comparable(scores: Tensor, kind: ScoreKind) -> Tensor:
    """Scores whose differences make good margins: capsule lengths as they are, and all else as logits."""
    return scores if kind == "lengths" else as_logits(scores, kind)


def split_scores(scores: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Each sample's score for its class (N,), and its scores with that one at minus infinity (N, K)."""
    column = classes[:, None]
    return scores.gather(1, column)[:, 0], scores.scatter(1, column, -math.inf)


def margin(scores: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
    """Positive once the label has lost or, with targets, once the target has won."""
    own, others = split_scores(scores, labels if targets is None else targets)
    lead = others.amax(1) - own
    return lead if targets is None else -lead


class Margin(Objective):
    def __call__(self, scores: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        return margin(scores, labels, targets)


class SoftMargin(Objective):
    """The margin against a blend of rivals, which narrows to the strongest as the gap closes.

    Far from the boundary the longest wrong capsule is seldom the easiest to reach, so several are raised at once.
    The temperature is half the gap, which also makes the direction independent of the scores' scale.
    """

    def __call__(self, scores: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        own, others = split_scores(scores, labels if targets is None else targets)
        with torch.no_grad():
            best = others.amax(1, keepdim=True)
            temperature = ((own[:, None] - best).abs() / 2).clamp_min(torch.finfo(scores.dtype).tiny)
            blend = ((others - best) / temperature).softmax(1)
        lead = (blend * scores).sum(1) - own
        return lead if targets is None else -lead


class CrossEntropy(Objective):
    def __call__(self, scores: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        classes = labels if targets is None else targets
        loss = functional.cross_entropy(scores, classes, reduction="none")
        # Once the probability rounds to 1 the gradient is wrong, and then zero. The log-odds have the same
        # direction in exact arithmetic and never saturate, so they take over there. Only a CPU can look for free.
        if not (loss.is_cpu and loss.all()):
            own, others = split_scores(scores, classes)
            loss = torch.where(loss > 0, loss, others.logsumexp(1) - own)
        return loss if targets is None else -loss
