"""Split names as people write them, and a stratified split for collections that have none."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robcaps_core import Dataset
from robcaps_data_files import TEST_SHARE

_SEED = b"robcaps 0 "
_SPLIT_WORDS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}


def split_named(name: str) -> str | None:
    """`train`, `val` or `test` for names such as `Training`, `valid` and `seg_test`."""
    words = set(re.findall(r"[^\W\d_]+", name.lower()))
    matches = [split for split, spellings in _SPLIT_WORDS.items() if words.intersection(spellings)]
    return matches[0] if len(matches) == 1 else None


def stratified(keys: Sequence[str], labels: Sequence[int], test_share: float, split: str) -> list[int]:
    """The positions that fall in `split`. A class of two or more has images on both sides, unless all are tested.

    Images are ranked by a seeded hash of their key, so the draw is the same on every machine and in any order.
    """
    if test_share == 1:
        return list(range(len(labels))) if split == "test" else []
    members = defaultdict(list)
    for position, label in enumerate(labels):
        members[label].append(position)
    tested = set()
    for positions in members.values():
        positions.sort(key=lambda position: hashlib.sha256(_SEED + keys[position].encode(errors="replace")).digest())
        count = min(max(1, math.floor(test_share * len(positions) + 0.5)), len(positions) - 1)
        tested.update(positions[:count])
    return [position for position in range(len(labels)) if (position in tested) == (split == "test")]


def split_note(test_share: float) -> str:
    if test_share == 1:
        return "Every image is a test image."
    ratio = f"{100 - 100 * test_share:g}/{100 * test_share:g}"
    return f"A seeded, stratified {ratio} split into train and test; dataset.test_share=1 tests on every image."


class HeldOutDataset(Dataset):
    """A collection that `stratified` divides. It refuses a wider test split to weights trained on the default one."""

    def __init__(self, root: Path, options: Any, collection: str) -> None:
        super().__init__(root, options)
        if options.test_share > TEST_SHARE:
            self.source = f"{collection} at test_share={options.test_share:g}"
            self.test_is_training_data_of = collection
        else:
            self.source = collection
