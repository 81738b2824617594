"""Finding a data set's folder, whether the data folder is torchvision's root or the set's own."""

from collections.abc import Callable, Iterable
from pathlib import Path

from robcaps_data_files.walking import subfolders


def find_folder(root: Path, routes: Iterable[str], holds_it: Callable[[Path], bool]) -> Path | None:
    """The first folder that `holds_it`, in any letter case. `root` may itself lie anywhere along a route."""
    steps = [route.split("/") for route in routes]
    tails = [route[start:] for start in range(max(map(len, steps)) + 1) for route in steps if start <= len(route)]
    candidates = (folder for tail in sorted(tails, key=lambda tail: not tail) for folder in _follow(root, tail))
    return next(filter(holds_it, candidates), None) if root.is_dir() else None


def _follow(root: Path, steps: list[str]) -> list[Path]:
    folders = [root]
    for step in steps:
        folders = [part for folder in folders for part in subfolders(folder) if part.name.lower() == step.lower()]
    return folders
