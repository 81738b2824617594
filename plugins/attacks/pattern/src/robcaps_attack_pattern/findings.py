"""What these attacks report beside the success rate. Every figure is over the correctly classified samples."""

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from robcaps_attack_pattern.painting import paint
from robcaps_attack_pattern.weathers import Colour
from robcaps_core import Finding, Outcome, Trial
from robcaps_core.evaluation.metrics import mean, median, proportion
from robcaps_core.interfaces.model import ScoreKind, is_success

_CONTROL_STREAM = 1


def note_confidence(trial: Trial, candidates: Tensor, scores_are: ScoreKind) -> None:
    """Have the last candidates judged, and keep the label's probability on each sample's final image."""
    trial.conclude(candidates)
    trial.note("confidence", torch.arange(len(trial)), _confidence(trial.judged, trial.labels, scores_are))


def confidence_findings(outcome: Outcome, scores_are: ScoreKind) -> list[Finding]:
    clean = [_confidence(outcome.judge(group, group.images), group.labels, scores_are) for _, group in outcome.groups()]
    before = torch.cat(clean).cpu().numpy()[outcome.records.correct]
    return [
        Finding.of("confidence-before", mean(before), is_share=True),
        Finding.of("confidence-after", mean(_noted(outcome, "confidence")), is_share=True),
    ]


def cover_findings(outcome: Outcome, colour: Colour) -> list[Finding]:
    return [
        Finding.of("pixels-covered", mean(_noted(outcome, "covered")), is_share=True),
        Finding.of("control-success-rate", proportion(_control(outcome, colour)), is_share=True),
    ]


def query_findings(outcome: Outcome) -> list[Finding]:
    queries = _noted(outcome, "queries")
    return [Finding.of("mean-queries", mean(queries)), Finding.of("median-queries", median(queries))]


def _confidence(logits: Tensor, labels: Tensor, scores_are: ScoreKind) -> Tensor:
    # A capsule's length is a probability already, though lengths do not add up to 1.
    probabilities = logits.double().softmax(1) if scores_are == "logits" else logits.double().exp()
    return probabilities.gather(1, labels[:, None])[:, 0]


def _noted(outcome: Outcome, name: str) -> NDArray[numpy.float64]:
    column = outcome.records.noted(name)
    return column[~numpy.isnan(column)]


def _control(outcome: Outcome, colour: Colour) -> NDArray[numpy.bool_]:
    """Whether each attacked sample is fooled by as many pixels as it was given, drawn at random."""
    covered, fooled = outcome.records.noted("covered"), []
    for positions, samples in outcome.groups():
        size = samples.images.shape[2:]
        counts = numpy.nan_to_num(covered[positions.numpy()] * size.numel()).round()
        generators = samples.generators(torch.arange(len(positions)), _CONTROL_STREAM)
        ranks = numpy.stack([generator.permutation(size.numel()) for generator in generators])
        masks = torch.from_numpy(ranks < counts[:, None]).view(-1, *size).to(samples.images.device)
        predictions = outcome.predict(samples, paint(samples.images, masks, colour))
        fooled.append(is_success(predictions, samples.labels, samples.targets))
    return torch.cat(fooled).cpu().numpy()[~numpy.isnan(covered)]
