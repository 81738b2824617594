"""A split whose images are decoded once, and then mapped from the cache."""

import math
import mmap
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy
import torch
from torch import Tensor

from robcaps_core import RobcapsError, Split
from robcaps_data_files.cache import cached, is_worth_caching
from robcaps_data_files.decoding import Form, Pixels, decode
from robcaps_data_files.parallel import map_files

BYTES_KEPT_RESIDENT = 2**29
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names it from 3.13


@dataclass(frozen=True)
class MappedSplit(Split):
    """A large one hands its pages back after each batch, so that a pass over it does not fill the memory."""

    mapping: mmap.mmap | None = field(default=None, repr=False)

    def stored(self, indices: Tensor | slice) -> Tensor:
        images = super().stored(indices)
        is_large = self.mapping is not None and len(self.mapping) > BYTES_KEPT_RESIDENT
        # Dropping the pages of images that were edited in place would undo the edit.
        if self.mapping and is_large and hasattr(mmap, "MADV_DONTNEED") and not self.images._version:
            images = images.clone()  # a slice would read the pages again
            self.mapping.madvise(mmap.MADV_DONTNEED)
        return images

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"mapping": None}  # a copy has its own pixels


def decode_all(files: Sequence[str], form: Form) -> Iterator[Pixels]:
    if files:
        yield from map_files(lambda file: decode(file, form), files, f"Decoding {len(files):,} images")


def decoded_split(
    origin: Path,
    split: str,
    files: Sequence[str],
    labels: Sequence[int],
    form: Form,
    read: Callable[[Sequence[str], Form], Iterable[Pixels]] = decode_all,
) -> MappedSplit:
    """The image files of one split of the collection at `origin`."""
    return mapped_split(f"{origin.resolve()} {split}", files, lambda: read(files, form), labels, form)


def mapped_split(
    purpose: str, sources: Sequence[str], pixels: Callable[[], Iterable[Pixels]], labels: Sequence[int], form: Form
) -> MappedSplit:
    """Map the images that `pixels` yields, which is called only when `sources` have changed."""
    shape = (len(labels), *form.shape)
    size, classes = math.prod(shape), torch.tensor(labels, dtype=torch.int64)
    if not size:
        return MappedSplit(torch.empty(shape, dtype=torch.uint8), classes)
    if not is_worth_caching(len(labels)):
        return MappedSplit(torch.from_numpy(numpy.array(list(pixels()))), classes)

    def write(path: Path) -> None:
        _check_room(path.parent, size)
        with path.open("wb") as file:  # plain writes: the dirty pages of a mapping would count as our memory
            file.writelines(image.tobytes() for image in pixels())

    with cached(f"{purpose} {form}", sources, write, lambda entry: entry.stat().st_size == size) as entry:
        mapping = _map_privately(entry)
    with torch.inference_mode(False):  # an inference tensor does not count its edits
        return MappedSplit(torch.frombuffer(mapping, dtype=torch.uint8).view(shape), classes, mapping=mapping)


def _check_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise RobcapsError(
            f"The decoded images need {size / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            "Shrink them with `--set dataset.size=64`, or set ROBCAPS_CACHE_DIR to a larger disk."
        )


def _map_privately(path: Path) -> mmap.mmap:
    """Copy on write, so that no caller can change the cache."""
    with path.open("rb") as file:
        if sys.platform == "linux":  # which otherwise refuses a private mapping larger than its memory
            return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
