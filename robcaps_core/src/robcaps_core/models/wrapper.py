"""Presenting any `nn.Module` as a `Model`."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any, get_args

import torch
from torch import Tensor, nn

from robcaps_core.errors import RobcapsError, UnknownNameError
from robcaps_core.interfaces.model import Model, ScoreKind
from robcaps_core.models.normalise import Normalise, Statistics, read_statistics
from robcaps_core.models.single_precision import SinglePrecision

_SCORE_KEYS = ("logits", "scores", "out")


class Wrapper(Model):
    """Normalises for a foreign module, and finds the scores in what it returns."""

    def __init__(self, module: nn.Module, normalise: Normalise, scores: ScoreKind | None) -> None:
        super().__init__()
        self.normalise = normalise
        self.module = module
        self.training = getattr(module, "training", False)
        self.scores_are = scores or "logits"
        self.given_scores = scores
        self._casts = False

    def forward(self, images: Tensor) -> Tensor:
        scores = self._output(images)
        # Class capsules (N, K, D) stand for their lengths.
        return scores.float().norm(dim=2) if scores.dim() == 3 else scores

    def recognise_scores(self, images: Tensor) -> None:
        """Tell logits from probabilities and capsule lengths, unless the caller has said which they are."""
        output = self._first_output(images).float()
        if self.given_scores:
            return
        if output.dim() == 3:
            self.scores_are = "lengths"
        elif not _in_unit_range(output):
            self.scores_are = "logits"
        elif (output.sum(1) - 1).abs().max() < 1e-2:
            self.scores_are = "probabilities"
        else:
            # Small logits can lie there by chance. On extreme inputs they leave the range, and squashed lengths cannot.
            with suppress(AssertionError, ValueError):
                output = self._output(torch.cat([images * 64 - 32, 32 - images * 64]))
            self.scores_are = "lengths" if _in_unit_range(output) else "logits"

    def _first_output(self, images: Tensor) -> Tensor:
        """A borrowed module's weights are float32, which a cast such as `images.half()` in its forward pass misses."""
        try:
            return self._output(images.clone())
        except RuntimeError as error:
            if self._casts or "type" not in str(error):
                raise
        self._casts = True
        return self._output(images.clone())

    def _output(self, images: Tensor) -> Tensor:
        if len(images) == 1:
            # Many networks lose their batch axis to a bare `squeeze()`, and an attack's batch can shrink to one.
            return self._output(torch.cat([images, images]))[:1]
        with SinglePrecision() if self._casts else nullcontext():
            output = self.module(self.normalise(images))
        output = getattr(output, "logits", output)
        if isinstance(output, Mapping):
            output = next((output[key] for key in _SCORE_KEYS if key in output), tuple(output.values()))
        if isinstance(output, tuple | list):
            output = _only_scores(output, images)
        output = _squeezed(output)
        if not _could_be_scores(output, images):
            got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
            raise RobcapsError(
                f"For {len(images)} images the model returned {got}. It must return one score for each of at least "
                "two classes, (N, K), or class capsules, (N, K, D). For a single logit z, return `cat([-z, z], 1) / 2`."
            )
        scores: Tensor = output
        return scores


def _in_unit_range(scores: Tensor) -> bool:
    return not ((scores < 0) | (scores > 1 + 1e-4)).any()


def _squeezed(output: object) -> Any:
    """Drop axes of size 1, as in (N, K, 1, 1) from a pooled map or (N, K, D, 1) from a matrix product."""
    return output.squeeze(tuple(range(1, output.dim()))) if isinstance(output, Tensor) and output.dim() > 2 else output


def _could_be_scores(output: object, images: Tensor) -> bool:
    return (
        isinstance(output, Tensor)
        and output.is_floating_point()
        and output.dim() in (2, 3)
        and len(output) == len(images)
        and output.shape[1] > 1
    )


def _only_scores(outputs: tuple[object, ...] | list[object], images: Tensor) -> object:
    """Pick the scores from a tuple, by convention its first item, and refuse when a later one is as likely."""
    tensors = [item for item in map(_squeezed, outputs) if isinstance(item, Tensor) and _could_be_scores(item, images)]
    if tensors and any(item.shape[1] < tensors[0].shape[1] for item in tensors[1:]):
        shapes = ", ".join(str(tuple(item.shape)) for item in tensors)
        raise RobcapsError(
            f"The model returns several outputs, of shapes {shapes}, and the first is wider than a later one, "
            "so it may be features. Put it in a module whose forward returns only the class scores."
        )
    return tensors[0] if tensors else outputs


def uncompiled(module: nn.Module) -> nn.Module:
    """What `torch.compile` was given. An attack's batches change size, and each size would be compiled again."""
    return getattr(module, "_orig_mod", module)


def wrap(
    module: nn.Module, *, mean: Statistics = None, std: Statistics = None, scores: ScoreKind | None = None
) -> Wrapper:
    """Make a `Model` of a module that expects (images - mean) / std.

    `scores` says whether it returns logits, probabilities or capsule lengths. By default that is recognised.
    """
    if scores is not None and scores not in get_args(ScoreKind):
        raise UnknownNameError("kind of scores", scores, get_args(ScoreKind))
    if not isinstance(module, nn.Module):
        raise RobcapsError(f"Only an `nn.Module` can be wrapped, not a {type(module).__name__}. Call it from one.")
    module = uncompiled(module)
    if isinstance(module, Model):
        scores = scores or (module.given_scores if isinstance(module, Wrapper) else module.scores_are)
    normalise = Normalise(read_statistics(mean, "mean") or (0.0,), read_statistics(std, "std") or (1.0,))
    home = next(module.parameters(), None)
    return Wrapper(module, normalise if home is None else normalise.to(home.device), scores)
