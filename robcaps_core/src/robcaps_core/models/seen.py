"""Telling whether images were among a model's training images, from a small sample of their hashes.

A model keeps the smallest hashes of all that it was trained on. Any image whose hash is no larger than those can be
looked up with certainty, and such images are a random draw from whatever set is being scored.
"""

from collections.abc import Sequence

import torch

from robcaps_core.interfaces.dataset import Split

KEPT_HASHES = 2048


def remember(split: Split, earlier: Sequence[int] = ()) -> list[int]:
    return sorted({*earlier, *split.image_hashes(torch.arange(len(split)))})[:KEPT_HASHES]


def share_seen(split: Split, remembered: Sequence[int]) -> float:
    """An estimate of the share of the split that the model was trained on. One lone duplicate counts as none."""
    if not remembered:
        return 0.0
    known = [value for value in split.sampled_hashes if len(remembered) < KEPT_HASHES or value <= remembered[-1]]
    seen = set(remembered).intersection(known)
    return sum(value in seen for value in known) / len(known) if len(seen) > 1 else 0.0
