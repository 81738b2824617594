"""Example images, kept in a safetensors file beside the JSON of their results."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from robcaps_core.errors import first_line
from robcaps_core.models.checkpoints import write_tensors
from robcaps_core.progress import listener


@dataclass(frozen=True)
class Example:
    """One sample beside its cheapest adversarial image, for pictures."""

    position: int  # among the result's records
    clean: Tensor
    adversarial: Tensor


def examples_path(results_path: Path) -> Path:
    return results_path.with_name(f"{results_path.name.removesuffix('.json')}.examples.safetensors")


def save_examples(entries: Sequence[Mapping[str, Any]], examples: Sequence[Sequence[Example]], beside: Path) -> None:
    """Each image is filed under a hash of its stored result, so no other result can be shown with it."""
    pairs = {
        f"{key}/{example.position}": torch.stack([example.clean, example.adversarial]).float()
        for key, pictured in zip(map(_key, entries), examples, strict=True)
        for example in pictured
    }
    if pairs:
        write_tensors(examples_path(beside), pairs, {})
    else:
        examples_path(beside).unlink(missing_ok=True)


def load_examples(entries: Sequence[Mapping[str, Any]], beside: Path) -> list[list[Example]]:
    """The examples of each stored result. The figures matter more, so a damaged file only costs its pictures."""
    path, filed = examples_path(beside), defaultdict(list)
    try:
        for name, pair in safetensors.torch.load(path.read_bytes()).items():
            key, position = name.split("/")
            if pair.ndim != 4 or not pair.numel():
                raise ValueError("it holds other tensors")
            filed[key].append(Example(int(position), *pair.view(2, *pair.shape[1:])))
    except FileNotFoundError:
        return [[] for _ in entries]
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        listener().note(f"{path} cannot be read, so there are no example images ({first_line(error)}).")
        return [[] for _ in entries]
    return [
        sorted(
            (example for example in filed[_key(entry)] if 0 <= example.position < entry["samples"]),
            key=lambda example: example.position,
        )
        for entry in entries
    ]


def _key(entry: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(entry, sort_keys=True).encode()).hexdigest()[:32]
