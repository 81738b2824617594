"""Telling whether images were among a model's training images, from a small sample of their hashes.

A model keeps the smallest hashes of all that it was trained on. Any image whose hash is no larger than those can be
looked up with certainty, and such images are a random draw from whatever set is being scored.
"""

import hashlib
import math
from collections.abc import Sequence

import torch

from robcaps_core.interfaces.dataset import Split

KEPT_HASHES = 2048
_MOST_VALUES_CHECKED = 2**24


def remember(split: Split, earlier: Sequence[int] = ()) -> list[int]:
    return sorted({*earlier, *_hashes(split, torch.arange(len(split)))})[:KEPT_HASHES]


def share_seen(split: Split, remembered: Sequence[int]) -> float:
    """An estimate of the share of the split that the model was trained on. One lone duplicate counts as none."""
    if not remembered:
        return 0.0
    order = torch.randperm(len(split), generator=torch.Generator().manual_seed(0))
    hashes = _hashes(split, order[: max(256, _MOST_VALUES_CHECKED // math.prod(split.shape))])
    known = [value for value in hashes if len(remembered) < KEPT_HASHES or value <= remembered[-1]]
    seen = set(remembered).intersection(known)
    return sum(value in seen for value in known) / len(known) if len(seen) > 1 else 0.0


def _hashes(split: Split, indices: torch.Tensor) -> list[int]:
    hashes = []
    for chunk in indices.split(256):
        stored = split.stored(chunk).cpu()
        levels = stored if stored.dtype == torch.uint8 else (stored.float() * 255).round().byte()
        # Six bytes, so that any JSON reader holds each exactly.
        hashes += [int.from_bytes(hashlib.sha256(image.tobytes()).digest()[:6]) for image in levels.numpy()]
    return hashes
