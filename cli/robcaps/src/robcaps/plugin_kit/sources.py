"""Which plugins the arguments of `robcaps plugin check` mean."""

import sys
import tomllib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from robcaps_core.errors import PluginError, RobcapsError, first_line
from robcaps_core.plugins.declaration import Plugin
from robcaps_core.plugins.registry import registry


def chosen_plugins(words: Sequence[str], kind: str | None) -> list[tuple[str, Plugin]]:
    """Each word is a package's folder or a plugin's name. None means this folder or else every outside package."""
    words = words or (["."] if _entry_points(Path()) else [])
    # Before the registry is first used, so that a folder's source is read, and not an older installed copy.
    folders = {word: points for word in words if (points := _entry_points(Path(word).expanduser()))}
    for word in folders:
        root = Path(word).expanduser().resolve()
        sys.path.insert(0, str(root / "src" if (root / "src").is_dir() else root))
    packages = [point.module for points in folders.values() for point in points] if words else [*registry().outside]
    for word, points in folders.items():
        for point in points:
            if point.module not in registry().outside and not _declared_by([point.module]):
                registry().add_package(point, Path(word).resolve().name)
    for package in packages:
        if package in registry().broken:
            raise PluginError(f"The plugin package {package} is broken: {registry().broken[package]}")
    found = _declared_by(packages, kind)
    for word in (word for word in words if word not in folders):
        found += _named(word, kind)
    if not found:
        raise RobcapsError("There is no plugin to check. Name one, or the folder of a package that registers one.")
    return found


def _declared_by(packages: Sequence[str], kind: str | None = None) -> list[tuple[str, Plugin]]:
    return [(package, plugin) for package, plugin in registry().declared(kind) if package in packages]


def _named(word: str, kind: str | None) -> list[tuple[str, Plugin]]:
    declared = registry().declared(kind)
    if named := [(package, plugin) for package, plugin in declared if plugin.name.lower() == word.lower()]:
        return named
    if Path(word).is_dir():
        raise RobcapsError(f"{word} has no pyproject.toml with a table [project.entry-points.robcaps]. Add one.")
    raise registry().unknown(kind or "plugin", word, {plugin.name for _, plugin in declared})


def _entry_points(folder: Path) -> list[metadata.EntryPoint]:
    file = folder / "pyproject.toml"
    if not file.is_file():
        return []
    try:
        table = tomllib.loads(file.read_text("utf-8")).get("project", {}).get("entry-points", {}).get("robcaps", {})
        points = [metadata.EntryPoint(name, value, "robcaps") for name, value in table.items()]
        return [point for point in points if point.module]
    except (ValueError, AttributeError, TypeError, AssertionError) as error:
        raise RobcapsError(f"The entry points in {file} cannot be read ({first_line(error)}).") from error
