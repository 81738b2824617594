"""Bringing arrays of any usual layout and range to images (N, C, H, W)."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy
import torch
from torch import Tensor
from torch.nn import functional

from robcaps_core import RobcapsError
from robcaps_core.inputs import ROUNDING_NOISE
from robcaps_data_files import FilesOptions
from robcaps_data_files.archives import MOST_BYTES, Array
from robcaps_data_files.decoding import Form
from robcaps_data_files.forms import Survey, form_by_options

_LUMA = (0.299, 0.587, 0.114)  # as Pillow's, so that arrays and files turn grey alike
_VALUES_AT_ONCE = 2**22


def select_images(
    path: Path, arrays: Sequence[Array], positions: Sequence[int], options: FilesOptions
) -> tuple[Tensor, list[str]]:
    """The chosen rows of the joined arrays. Floats stay floats: rounding would erase a small perturbation."""
    arrays = [_channels_first(path, array) for array in arrays]
    if len(kinds := {f"{array.shape[1:]} of {array.dtype}" for array in arrays}) > 1:
        raise RobcapsError(f"The splits of {path} hold images of {' and '.join(sorted(kinds))}. Make them alike.")
    _, channels, height, width = arrays[0].shape
    is_float, high = arrays[0].dtype.kind == "f", _highest(path, arrays)
    brightest = int(high) if not is_float and (high > 255 or arrays[0].dtype == numpy.uint16) else None
    found = Survey(height, width, is_uniform=True, is_grey=channels < 3, brightest=brightest)
    form, notes = form_by_options(found, options)
    white = 2**form.bits - 1 if brightest is not None else 1 if high <= 1 + ROUNDING_NOISE else 255
    if is_float == (white == 255) and brightest is None and arrays[0].dtype != bool:
        notes.append(f"The pixels are {arrays[0].dtype} and reach {high:g}, so {white} was taken as white.")

    dtype, values = torch.float32 if is_float else torch.uint8, math.prod(form.shape)
    if (size := len(positions) * values * dtype.itemsize) > MOST_BYTES:
        raise RobcapsError(
            f"The images of {path} would take {size / 2**30:.1f} GiB at {form.height}×{form.width}, and the limit is "
            f"{MOST_BYTES // 2**30} GiB. Lower dataset.size, or store them as files in class folders."
        )
    images = torch.empty(len(positions), *form.shape, dtype=dtype)
    rows, done, step = numpy.array(positions, dtype=int), 0, max(1, _VALUES_AT_ONCE // max(values, arrays[0][0].size))
    for array in arrays:
        mine = rows[(rows >= 0) & (rows < len(array))]
        for start in range(0, len(mine), step):
            part = _conform(torch.from_numpy(array[mine[start : start + step]].astype(numpy.float32)) / white, form)
            images[done : done + len(part)] = part if is_float else (part * 255).round()
            done += len(part)
        rows -= len(array)
    return images, notes


def _channels_first(path: Path, array: Array) -> Array:
    if array.dtype.kind in "biuf" and array.size:
        if array.ndim == 3:
            return array[:, None]
        if array.ndim == 4:
            first, last = array.shape[1], array.shape[3]
            if first <= 4 < last or (first in (1, 3) and last not in (1, 3)):
                return array
            if last <= 4 < first or (last in (1, 3) and first not in (1, 3)):
                return array.transpose(0, 3, 1, 2)
    raise RobcapsError(
        f"The images in {path} are {array.dtype} of shape {array.shape}. Save numbers of shape (N, H, W), "
        "(N, H, W, C) or (N, C, H, W), with 1 to 4 channels and sides of more than 4."
    )


def _highest(path: Path, arrays: Sequence[Array]) -> float:
    """The brightest value over every split, once the range is known to be one that pixels have."""
    bounds = numpy.array([(array.min(), array.max()) for array in arrays], dtype=float)
    low, high = bounds.min(), bounds.max()
    if arrays[0].dtype.kind == "f":
        is_usual = low >= -ROUNDING_NOISE and (high <= 1 + ROUNDING_NOISE or 16 < high <= 255)
    else:
        is_usual = low >= 0 and high < 2**16
    if not is_usual:
        raise RobcapsError(
            f"The pixels in {path} span [{low:.4g}, {high:.4g}]. Save them as uint8, or as finite floats in [0, 1]. "
            "If they are normalised, save the raw images and give the model's --mean and --std."
        )
    return float(high)


def _conform(images: Tensor, form: Form) -> Tensor:
    if images.shape[1] in (2, 4):
        opacity = images[:, -1:]
        images = images[:, :-1] * opacity + (1 - opacity)
    if images.shape[1] > form.channels:
        images = (images * torch.tensor(_LUMA).view(3, 1, 1)).sum(1, keepdim=True)
    left, top, right, bottom = map(round, form.window(*images.shape[2:]))
    images = images[..., top : max(bottom, top + 1), left : max(right, left + 1)]
    if images.shape[2:] != form.shape[1:]:
        images = functional.interpolate(images, form.shape[1:], mode=form.interpolation, antialias=True)
    return images.clamp(0, 1).expand(-1, form.channels, -1, -1)
