"""Opening a data set by name or path, and accepting a caller's tensors as one."""

import os
from dataclasses import replace
from pathlib import Path

import numpy
import torch
from torch import Tensor

from robcaps_core import storage
from robcaps_core.errors import RobcapsError, UnknownNameError, first_line
from robcaps_core.interfaces.dataset import Dataset, Split
from robcaps_core.options import Choice
from robcaps_core.plugins.registry import registry
from robcaps_core.storage import PathLike

DatasetLike = str | os.PathLike[str] | Choice
DataLike = DatasetLike | Split | tuple[Tensor, Tensor]

SPLITS = ("train", "test")
_ROUNDING_NOISE = 1e-4


def open_dataset(chosen: DatasetLike, data_dir: PathLike | None = None) -> Dataset:
    """Find a registered data set or, failing that, the plugin that reads the user's own files."""
    choice = Choice.of(chosen if isinstance(chosen, Choice) else os.fspath(chosen))
    is_path = isinstance(chosen, os.PathLike) or not registry().has("dataset", choice.name)
    resolved = registry().resolve("dataset", _path_reader(choice) if is_path else choice)
    dataset: Dataset = registry().create("dataset", resolved, storage.data_dir(data_dir))
    dataset.name = choice.name if is_path else resolved.name
    dataset.choice = resolved
    return dataset


def _path_reader(choice: Choice) -> Choice:
    path = Path(choice.name).expanduser()
    plugins = registry().of_kind("dataset")
    readers = [plugin.name for plugin in plugins if plugin.opens_paths]
    if readers and choice.name and path.exists():
        return Choice(readers[0], **{**choice.options, "path": str(path)})
    if readers and (path.suffix or len(path.parts) > 1):
        raise RobcapsError(f"There is no data set at {path}: the path does not exist.")
    raise UnknownNameError("dataset", choice.name, (plugin.name for plugin in plugins if not plugin.opens_paths))


def load_dataset(name: DatasetLike, split: str = "test", *, data_dir: PathLike | None = None) -> Split:
    """Read the `train` or `test` split of a named data set, a folder, a label CSV or an `.npz` file."""
    if split not in SPLITS:
        raise UnknownNameError("split", split, SPLITS)
    dataset = open_dataset(name, data_dir)
    if split == "train" and (parent := dataset.trains_on()):
        return load_dataset(parent, split, data_dir=data_dir)
    loaded = dataset.load(split)
    if not len(loaded):
        raise RobcapsError(f"The {split} split of {dataset.name} has no images.")
    return replace(loaded, name=split, dataset=dataset)


def as_split(data: DataLike, split: str, data_dir: PathLike | None = None) -> Split:
    """Accept each way of giving data: a name, a path, a `Split`, or `(images, labels)`."""
    if isinstance(data, Split):
        if split == "train" and data.name == "test":
            raise RobcapsError('This is a test split, which is never trained on. Load it with split="train".')
        if data.dataset is not None:
            return data
        return replace(data, images=checked_images(data.images), labels=checked_labels(data.labels, len(data.images)))
    if isinstance(data, str | os.PathLike | Choice):
        return load_dataset(data, split, data_dir=data_dir)
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise RobcapsError(f"Give data as a name, a path or (images, labels), not as a {type(data).__name__}.")
    images = checked_images(data[0])
    return Split(images, checked_labels(data[1], len(images)))


def class_count(split: Split) -> int:
    return len(split.class_names) or int(split.labels.max()) + 1


def checked_images(given: object) -> Tensor:
    """Images (N, C, H, W) as uint8, or as floats in [0, 1]. The caller's tensor is never changed."""
    images = _as_tensor(given, "images")
    shape = tuple(images.shape)
    if images.dim() != 4:
        raise RobcapsError(f"Images must have shape (N, C, H, W), not {shape}. Add missing axes with `unsqueeze`.")
    if not images.numel():
        raise RobcapsError(f"There are no images: their shape is {shape}.")
    if shape[3] in (1, 3) and shape[1] > 4 and shape[2] > 1:
        raise RobcapsError(f"Images of shape {shape} have their channels last. Pass `images.permute(0, 3, 1, 2)`.")
    if images.dtype == torch.uint8:
        return images
    low, high = (float(bound) for bound in torch.aminmax(images.float()))
    if not (low >= -_ROUNDING_NOISE and high <= 1 + _ROUNDING_NOISE):
        raise RobcapsError(f"Images must lie in [0, 1], and these span [{low:.4g}, {high:.4g}]. {_fix(low, high)}")
    return images.clamp(0, 1) if low < 0 or high > 1 else images


def _fix(low: float, high: float) -> str:
    if not numpy.isfinite([low, high]).all():
        return "Remove the NaN or infinite pixels."
    if low >= 0 and high > 16:
        return "Divide them by 255."
    return "If they are normalised, pass the raw images, and the model as `robcaps.wrap(model, mean=..., std=...)`."


def checked_labels(given: object, count: int, what: str = "labels") -> Tensor:
    """One class number for each of `count` images, as int64 on the CPU."""
    labels = _as_tensor(given, what).cpu()
    if labels.dim() == 2 and labels.shape[1] > 1:
        raise RobcapsError(f"The {what} look one-hot, with shape {tuple(labels.shape)}. Pass `{what}.argmax(1)`.")
    labels = labels.reshape(-1)
    if len(labels) != count:
        raise RobcapsError(f"There are {count} images and {len(labels)} {what}.")
    whole = labels.long()
    if (whole != labels).any() or (whole < 0).any():
        raise RobcapsError(f"The {what} must be class numbers: whole, and counted from 0.")
    return whole


def _as_tensor(given: object, what: str) -> Tensor:
    try:
        return given.detach() if isinstance(given, Tensor) else torch.from_numpy(numpy.array(given))
    except (TypeError, ValueError) as error:
        raise RobcapsError(f"The {what} must be a tensor or an array of numbers ({first_line(error)}).") from error
