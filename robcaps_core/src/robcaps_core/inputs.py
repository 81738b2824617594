"""Checking a caller's images and labels, and naming the fix for each usual mistake."""

import math

import numpy
import torch
from torch import Tensor

from robcaps_core.errors import RobcapsError, first_line

ROUNDING_NOISE = 1e-4
_OVERSHOOT = 0.2  # of bicubic resizing or added noise; normalising goes much further
_GLANCED_AT = 16


def checked_images(given: object) -> Tensor:
    """Images (N, C, H, W) as uint8, or as floats in [0, 1]. The caller's tensor is never changed."""
    images = _as_tensor(given, "images")
    _check_layout(tuple(images.shape))
    if images.dtype == torch.uint8:
        return images
    images = images if images.is_floating_point() else images.float()
    low, high = (float(bound) for bound in torch.aminmax(images))
    noise = max(ROUNDING_NOISE, torch.finfo(images.dtype).eps)
    if not (low >= -noise and high <= 1 + noise):
        raise RobcapsError(f"Images must lie in [0, 1], and these span [{low:.4g}, {high:.4g}]. {_fix(low, high)}")
    return images.clamp(0, 1) if low < 0 or high > 1 else images


def is_black(images: Tensor) -> bool:
    """Whether some pixel is lit, and none is above one grey level."""
    return 0 < float(images.max()) <= (1 if images.dtype == torch.uint8 else 1.01 / 255)


def check_not_black(images: Tensor) -> None:
    """Refuse 8-bit images that were scaled down twice. Images that are merely faint do not lie on their grid."""
    if not (is_black(images[:_GLANCED_AT]) and is_black(images)):
        return
    if images.dtype == torch.uint8:
        fix = "In uint8, white is 255: pass `images.float()`, or `images / 255` if they are meant to be this dark."
    else:
        levels = images[:_GLANCED_AT].double() * 255**2
        if (levels - levels.round()).abs().max() > 1e-3 or len(levels.unique()) <= 2:
            return
        fix = "Do not divide them by 255 twice."
    raise RobcapsError(f"These images are black: no pixel is above one grey level. {fix}")


def _check_layout(shape: tuple[int, ...]) -> None:
    if not math.prod(shape):
        raise RobcapsError(f"There are no images: their shape is {shape}. Pass at least one.")
    if len(shape) != 4:
        raise RobcapsError(f"Images must have shape (N, C, H, W), not {shape}. Add missing axes with `unsqueeze`.")
    _, channels, height, width = shape
    is_tiny_colour = width == 3 and channels in (2, 4) and height <= 4
    if height > 1 and ((width in (1, 3) and channels > 4) or width == 4 < min(channels, height) or is_tiny_colour):
        raise RobcapsError(
            f"Images of shape {shape} have their channels last. Pass `images.permute(0, 3, 1, 2)`, "
            "or in NumPy `images.transpose(0, 3, 1, 2)`."
        )


def _fix(low: float, high: float) -> str:
    if not numpy.isfinite([low, high]).all():
        return "Remove the NaN or infinite pixels."
    if low >= 0 and high > 255:
        return "Divide them by their value of white, such as 65535."
    if low >= 0 and (high > 16 or high.is_integer()):
        return "Divide them by 255."
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT:
        return "If resizing or noise took them there, pass `images.clamp(0, 1)`."
    if low >= -1 - ROUNDING_NOISE and high <= 1 + ROUNDING_NOISE:
        return "If they span [-1, 1], pass `(images + 1) / 2`, and the model as `robcaps.wrap(model, mean=.5, std=.5)`."
    return "If they are normalised, pass the raw images, and the model as `robcaps.wrap(model, mean=..., std=...)`."


def checked_labels(given: object, count: int, what: str = "labels") -> Tensor:
    """One class number for each of `count` images, as int64 on the CPU."""
    labels = _as_tensor(given, what).cpu()
    if labels.dim() == 2 and labels.shape[1] > 1:
        raise RobcapsError(f"The {what} look one-hot, with shape {tuple(labels.shape)}. Pass `{what}.argmax(1)`.")
    labels = labels.reshape(-1)
    if len(labels) != count:
        raise RobcapsError(f"There are {count} images and {len(labels)} {what}. Give one for each image.")
    whole = labels.long()
    if (whole.double() != labels.double()).any() or (whole < 0).any():
        raise RobcapsError(f"The {what} must be class numbers: whole, and counted from 0.")
    return whole


def _as_tensor(given: object, what: str) -> Tensor:
    try:
        tensor = given.detach() if isinstance(given, Tensor) else torch.from_numpy(numpy.array(given))
        if tensor.is_complex() or tensor.is_meta or tensor.layout != torch.strided:
            raise TypeError("these are complex, sparse or without values")
    except (TypeError, ValueError, RuntimeError) as error:
        raise RobcapsError(f"The {what} must be one tensor or array of numbers ({first_line(error)}).") from error
    return tensor
