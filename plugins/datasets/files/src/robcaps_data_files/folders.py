"""Listing a folder of class folders."""

import os
from pathlib import Path

from robcaps_core import RobcapsError
from robcaps_data_files.decoding import is_image_name
from robcaps_data_files.listing import Listing, Sample
from robcaps_data_files.splitting import split_named
from robcaps_data_files.walking import composed, entries, files_under, subfolders


def list_folder(given: Path) -> Listing:
    """Read `CLASS/image` or `SPLIT/CLASS/image`, inside any lone wrapper folders."""
    listing = Listing(labels_are_folders=True)
    folder = _unwrapped(given, keep_splits=True)
    parts = _image_folders(folder)
    splits = _splits_among(parts)
    # A class may be called "train" too, among buses and cars.
    if len(set(splits.values())) > 1 or 2 * len(splits) >= len(parts) > 0:
        for part in parts:
            if part in splits:
                _add_classes(listing, _unwrapped(part), splits[part])
            else:
                listing.notes.append(f"The folder {part.name} was left out: it is not a split with class folders.")
    elif len(subfolders(folder)) > 1 and not all(split_named(part.name) for part in parts):
        _add_classes(listing, folder, None)
    if not listing.samples:
        raise _no_classes(folder)
    return listing


def _add_classes(listing: Listing, folder: Path, split: str | None) -> None:
    """Add the images under each subfolder, labelled with its name."""
    left_out = [entry.path for entry in entries(folder) if not entry.is_dir() and is_image_name(entry.name)]
    start = len(os.path.join(folder, ""))  # noqa: PTH118 - with its separator, which a Path drops
    for class_folder in subfolders(folder):
        # A name in another encoding must still be text that can be printed, drawn and stored.
        label = composed(os.fsencode(class_folder.name).decode(errors="backslashreplace"))
        files = list(files_under(class_folder))
        if not files:
            listing.empty_classes.append(label)
        for file in files:
            if is_image_name(file):
                listing.samples.append(Sample(file, label, split, composed(file[start:]).replace(os.sep, "/")))
            else:
                left_out.append(file)
    if left_out:
        example = Path(left_out[0]).relative_to(folder.parent).as_posix()
        listing.notes.append(f"Left out {len(left_out):,} file(s) with no class or no image suffix, such as {example}.")


def _image_folders(folder: Path) -> list[Path]:
    return [part for part in subfolders(folder) if any(map(is_image_name, files_under(part)))]


def _splits_among(parts: list[Path]) -> dict[Path, str]:
    return {part: split for part in parts if (split := split_named(part.name)) and _image_folders(part)}


def _unwrapped(folder: Path, keep_splits: bool = False) -> Path:
    """Step into a lone folder that holds class folders, as unpacking an archive leaves one."""
    while len(parts := _image_folders(folder)) == 1:
        inner = _image_folders(parts[0])
        has_images = any(is_image_name(entry.name) for entry in entries(parts[0]))
        splits = _splits_among(inner) if split_named(parts[0].name) else None
        # A split may hold a class called "train", but not only splits, or two of them.
        is_split = splits is not None and len(set(splits.values())) < 2 and len(splits) < len(inner)
        # Inside a split, a lone folder with images of its own is a class.
        if not inner or (is_split if keep_splits else has_images):
            break
        folder = parts[0]
    return folder


def _no_classes(folder: Path) -> RobcapsError:
    tables = [entry.path for entry in entries(folder) if entry.name.lower().endswith((".csv", ".tsv", ".npz"))]
    other = f"or give {tables[0]} as the data set" if tables else "or give a CSV of file and label"
    return RobcapsError(
        f"{folder} has no class folders with images. Lay it out as CLASS/image.png, for two classes or more, "
        f"or as train/CLASS/image.png and test/CLASS/image.png, {other}."
    )
