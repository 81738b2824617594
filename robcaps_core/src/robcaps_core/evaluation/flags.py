"""Reasons to doubt a result, each with its next step."""

from collections.abc import Sequence
from typing import Any

import numpy

from robcaps_core.evaluation.job import Job
from robcaps_core.evaluation.labels_fit import check_classes_match, class_order_flags
from robcaps_core.evaluation.metrics import proportion
from robcaps_core.evaluation.pixels_fit import pixel_flags
from robcaps_core.evaluation.sweep import Sweep
from robcaps_core.interfaces.attack import Attack

FEWEST_FOR_CHANCE = 30
_HARMLESS_SHARE_SEEN = 0.02
_HARMLESS_BLACK_BOX_SHARE = 0.002
_SATURATING_LEAD = 80  # near it, the runner-up's probability underflows in float32


def model_flags(job: Job) -> list[str]:
    """Reasons to doubt the clean accuracy. Labels that cannot be the model's at all are refused."""
    check_classes_match(job)
    flags = []
    accuracy = proportion(numpy.equal(job.prediction.numpy(), job.labels.numpy()))
    if not accuracy.value or (len(job) >= FEWEST_FOR_CHANCE and accuracy.low <= 1.2 / job.victim.classes):
        flags.append(
            f"near-chance: clean accuracy is {accuracy.value:.1%} over {job.victim.classes} classes. "
            "Check the weights, the normalisation (mean and std) and the order of the classes."
        )
    flags += class_order_flags(job) + pixel_flags(job)
    card = job.victim.model.card
    if card and (share := card.share_seen(job.split)) > _HARMLESS_SHARE_SEEN:
        flags.append(f"seen-in-training: the model was trained on about {share:.0%} of these images. Use others.")
    if card and card.training:
        flags += card.training.get("flags", [])
    if job.victim.is_random:
        flags.append(
            "random-outputs: the model scores one image differently each time. Every step was run, and the last judged "
            "on one draw. Too few draws in the search overstate robustness: raise `draws` until it stops falling."
        )
    if job.victim.depends_on_batch:
        flags.append(
            "batch-dependent: an image's scores depend on the others in its batch, so these figures depend on the "
            "batch size. Remove batch statistics from the model's forward pass."
        )
    return flags


def attack_flags(job: Job, attack: Attack[Any], budgets: Sequence[float]) -> list[str]:
    """The attack's own flags, and those of the core that it has not worded itself."""
    flags = _saturation(job) if "gradients" in attack.needs else []
    if job.victim.model.rejects and attack.passes == 1:
        flags.append("one-step: a single step cannot steer round the detector, which then looks too good. Use `auto`.")
    if count := int(job.zero_gradients.sum()):
        flags.append(
            f"zero-gradients: {count} survivors never had a gradient, so robustness is overstated. Remove rounding or "
            "saturation from the model, or give it a differentiable `for_search` where `auto` finds no stand-in."
        )
    if count := int(job.bad_gradients.sum()):
        flags.append(
            f"non-finite-gradients: {count} survivors had NaN or infinite gradients, so robustness may be overstated. "
            "Look for a square root, logarithm or division at zero in the model."
        )
    own = attack.flags(budgets)
    worded = tuple(f"{flag.partition(':')[0]}:" for flag in own)
    return [flag for flag in flags if not flag.startswith(worded)] + own


def black_box_flags(wins: int, samples: int) -> list[str]:
    """`wins` counts the samples that fell to an attack without gradients, and to none with them."""
    if wins <= max(1, _HARMLESS_BLACK_BOX_SHARE * samples):
        return []
    return [
        f"black-box-wins: {wins} samples fell to a black-box attack and to no gradient attack, so that is too "
        "weak or the gradients mislead, and more may fall. Use `auto` with a higher effort, and try `robcaps transfer`."
    ]


def _saturation(job: Job) -> list[str]:
    if job.victim.model.scores_are == "probabilities":
        return [
            "saturated-scores: the model ends in a softmax, which hides gradients. Its logarithm was attacked, which "
            "fails where a probability underflows. Return logits, or use `auto`, which reads them before the softmax."
        ]
    if job.victim.model.scores_are == "logits" and (lead := float(job.lead.median())) > _SATURATING_LEAD:
        return [
            f"saturated-scores: the top logit typically leads by {lead:.3g}, so a softmax of them has no gradient and "
            "cross-entropy sees only one rival. Trust only attacks on a margin, such as `auto`, which no scale affects."
        ]
    return []


def sweep_flags(sweep: Sweep) -> list[str]:
    counts_and_texts = (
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
