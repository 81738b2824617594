"""What every published split is checked for."""

from pathlib import Path
from typing import Any

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

FETCH_AGAIN = "It is damaged or is another file: delete it, and download it again."
DIGITS = tuple("0123456789")

Array = NDArray[Any]


def class_numbers(labels: object, count: int, classes: int) -> Tensor:
    """Call it under `reading`, which adds the name of the file."""
    numbers = numpy.asarray(labels).reshape(-1)
    if len(numbers) != count:
        raise ValueError(f"it has {len(numbers):,} labels for {count:,} images")
    if not numpy.isin(numbers, range(classes)).all():
        raise ValueError(f"it has labels outside 0 to {classes - 1}")
    return torch.from_numpy(numbers.astype(numpy.int64))


def subset_notes(title: str, count: int, published: int) -> tuple[str, ...]:
    if count == published:
        return ()
    kind = "A subset of" if count < published else "Not the published"
    return (f"{kind} {title}: {count:,} images, where the publisher has {published:,}.",)


def read_mat(path: Path, *names: str) -> dict[str, Any]:
    from scipy.io import loadmat  # slow to import

    return dict(loadmat(str(path), variable_names=names))
