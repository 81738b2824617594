"""Opening a data set by name or path, and accepting a caller's tensors as one."""

import os
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from robcaps_core import storage
from robcaps_core.errors import RobcapsError, UnknownNameError
from robcaps_core.inputs import check_not_black, checked_images, checked_labels
from robcaps_core.interfaces.dataset import Dataset, Split
from robcaps_core.options import Choice
from robcaps_core.plugins.registry import registry
from robcaps_core.storage import PathLike

DatasetLike = str | os.PathLike[str] | Choice
DataLike = DatasetLike | Split | tuple[Tensor, Tensor]

SPLITS = ("train", "test")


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
    raise registry().unknown("dataset", choice.name, (plugin.name for plugin in plugins if not plugin.opens_paths))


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
        return _checked(data)
    if isinstance(data, str | os.PathLike | Choice):
        return _checked(load_dataset(data, split, data_dir=data_dir))
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise RobcapsError(
            f"Give data as a name, a path or (images, labels), not as a {type(data).__name__}. "
            "Join a loader's batches with `[torch.cat(parts) for parts in zip(*loader)]`."
        )
    return _checked(Split(*data))


def _checked(split: Split) -> Split:
    """A data set's split is checked too: a plugin may have made it, or the caller may have changed it."""
    images = checked_images(split.images)
    labels = checked_labels(split.labels, len(images))
    if split.dataset is None:
        check_not_black(images)
    if split.class_names and labels.max() >= len(split.class_names):
        raise RobcapsError(
            f"Label {int(labels.max())} is out of range: there are {len(split.class_names)} class names. "
            "Count labels from 0."
        )
    return replace(split, images=images, labels=labels, class_names=tuple(split.class_names))


def class_count(split: Split) -> int:
    return len(split.class_names) or int(split.labels.max()) + 1
