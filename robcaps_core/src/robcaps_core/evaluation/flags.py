"""Reasons to doubt a result, each with its next step."""

import numpy

from robcaps_core.evaluation.job import Job
from robcaps_core.evaluation.metrics import proportion
from robcaps_core.evaluation.sweep import Sweep

_FEWEST_FOR_CHANCE = 30
_HARMLESS_SHARE_SEEN = 0.02


def model_flags(job: Job) -> list[str]:
    flags = []
    accuracy = proportion(numpy.equal(job.prediction.numpy(), job.labels.numpy()))
    if len(job) >= _FEWEST_FOR_CHANCE and accuracy.low <= 1.2 / job.victim.classes:
        flags.append(
            f"near-chance: clean accuracy is {accuracy.value:.1%} over {job.victim.classes} classes. "
            "Check the weights, the normalisation (mean and std) and the order of the classes."
        )
    card = job.victim.model.card
    if card and (share := card.share_seen(job.split)) > _HARMLESS_SHARE_SEEN:
        flags.append(f"seen-in-training: the model was trained on about {share:.0%} of these images. Use others.")
    if job.victim.is_random:
        flags.append(
            "random-outputs: the model scores one image differently each time. Every step was run, and the last judged "
            "on one draw. Single-draw gradients can overstate robustness: attack the mean of several draws too."
        )
    if job.victim.depends_on_batch:
        flags.append(
            "batch-dependent: an image's scores depend on the others in its batch, so these figures depend on the "
            "batch size. Remove batch statistics from the model's forward pass."
        )
    return flags


def sweep_flags(sweep: Sweep) -> list[str]:
    counts_and_texts = (
        (
            int(sweep.zero_gradients.sum()),
            "zero-gradients: {} survivors never had a gradient, so robustness is overstated. "
            "Remove rounding or saturation from the model, or give it a differentiable `for_search`.",
        ),
        (
            int(sweep.bad_gradients.sum()),
            "non-finite-gradients: {} survivors had NaN or infinite gradients, so robustness may be overstated. "
            "Look for a square root, logarithm or division at zero in the model.",
        ),
        (
            sweep.unbounded_survivors(),
            "unbounded-survivors: {} samples survived a budget that reaches every image, so the attack is failing. "
            "Try more steps or another objective.",
        ),
        (
            sweep.audit_breaks,
            "audit-break: {} samples survived one budget and fell at a smaller one, so every budget was attacked. "
            "The attack has not converged or gradients are masked: try more steps or restarts.",
        ),
    )
    return [text.format(count) for count, text in counts_and_texts if count]
