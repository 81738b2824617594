"""Finding the images and labels in an `.npz` file."""

import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy
from numpy.lib import format as npy
from numpy.typing import NDArray

from robcaps_core import RobcapsError
from robcaps_data_files.listing import Listing, Sample
from robcaps_data_files.reading import reading
from robcaps_data_files.splitting import split_named
from robcaps_data_files.walking import composed

MOST_BYTES = 2**32
MOST_LABELS = 5_000_000  # zeros pack to nothing, and each label becomes several objects

Array = NDArray[Any]

_SPLIT = "(?:training|train|testing|test|validation|valid|val)?"
_IMAGE_KEYS = re.compile(f"({_SPLIT})(?:xs?|images?|imgs?|data|inputs?|arr0)({_SPLIT})")
_LABEL_KEYS = re.compile(f"({_SPLIT})(?:ys?|labels?|targets?|arr1)({_SPLIT})")
_NAME_KEYS = ("classnames", "labelnames", "targetnames", "classes")


def read_archive(path: Path) -> tuple[Listing, list[Array]]:
    """The samples, and the arrays that hold their images in the same order."""
    with reading(path, "an .npz file", "Save it again with `numpy.savez`."), zipfile.ZipFile(path) as archive:
        members = {re.sub(r"[\W_]", "", name.lower().removesuffix(".npy")): name for name in archive.namelist()}
        images, labels = (_by_split(path, members, keys) for keys in (_IMAGE_KEYS, _LABEL_KEYS))
        if not images or images.keys() != labels.keys() or (None in images and len(images) > 1):
            found = ", ".join(name.removesuffix(".npy") for name in archive.namelist()) or "no arrays"
            raise RobcapsError(
                f"{path} holds {found}. Name the arrays `images` and `labels`, "
                "or `x_train`, `y_train`, `x_test` and `y_test`."
            )
        if (size := sum(archive.getinfo(name).file_size for name in [*images.values(), *labels.values()])) > MOST_BYTES:
            raise RobcapsError(
                f"{path} unpacks to {size / 2**30:.1f} GiB, and the limit is {MOST_BYTES // 2**30} GiB since it is "
                "read into memory. Store the images as files in class folders."
            )
        listing, arrays = Listing(), []
        for split, name in images.items():
            arrays.append(_read(path, archive, name))
            texts = _label_texts(_read(path, archive, labels[split]), f"{labels[split][:-4]} in {path}")
            if arrays[-1].shape[:1] != (len(texts),):
                raise RobcapsError(f"{path} has {len(texts):,} labels for images of shape {arrays[-1].shape}.")
            listing.samples += [Sample(f"row {i} in {path}", text, split, str(i)) for i, text in enumerate(texts)]
        if key := next((key for key in _NAME_KEYS if key in members), None):
            listing.class_names = tuple(_label_texts(_read(path, archive, members[key]), f"the names in {path}"))
    if not listing.samples:
        raise RobcapsError(f"{path} has no images.")
    return listing, [array for array in arrays if len(array)]


def _by_split(path: Path, members: dict[str, str], keys: re.Pattern[str]) -> dict[str | None, str]:
    found: dict[str | None, str] = {}
    for key, name in members.items():
        if (match := keys.fullmatch(key)) and found.setdefault(split_named(match[1] or match[2]), name) != name:
            raise RobcapsError(f"{path} has another array that could stand for {name[:-4]}. Keep one of them.")
    return found


def _read(path: Path, archive: zipfile.ZipFile, name: str) -> Array:
    """The header is checked first, since NumPy allocates whatever it claims."""
    with archive.open(name) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise RobcapsError(
                f"{name[:-4]} in {path} holds Python objects, and loading those could run code. "
                "Save it as an array of numbers or of text, such as `numpy.asarray(labels, dtype=str)`."
            )
        if math.prod(shape) * max(1, dtype.itemsize) > min(archive.getinfo(name).file_size, MOST_BYTES):
            raise ValueError(f"{name[:-4]} claims the shape {shape}, which is more than it holds")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _label_texts(labels: Array, what: str) -> list[str]:
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not (labels.dtype.kind in "biuf" and numpy.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise RobcapsError(f"{what} has shape {labels.shape} and is not one-hot. Give one class for each image.")
        labels = labels.argmax(1)
    if labels.size > MOST_LABELS:
        raise RobcapsError(f"{what} has {labels.size:,} entries, and the limit is {MOST_LABELS:,}. Keep fewer.")
    values = (labels.astype(int) if labels.dtype == bool else labels).reshape(-1).tolist()
    return [composed((value.decode() if isinstance(value, bytes) else str(value)).strip()) for value in values]
