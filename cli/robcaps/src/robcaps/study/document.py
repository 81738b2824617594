"""Finding a study's document: a TOML file, an installed study, or a script's dictionary."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robcaps.study.section import Section, located, nearest
from robcaps_core.errors import RobcapsError, UnknownNameError
from robcaps_core.options import Choice
from robcaps_core.plugins.registry import registry
from robcaps_core.training.recipe import Recipe

StudyLike = str | os.PathLike[str] | Mapping[str, Any]

GRID_KEYS = (
    "models",
    "routings",
    "defences",
    "datasets",
    "attacks",
    "eps",
    "seeds",
    "samples",
    "sample_seed",
    "recipe",
    "train",
    "transfer",
)
_KEYS = (*GRID_KEYS, "title", "notes", "block", "table", "plot", "claim", "published")
MOST_BYTES = 2**20


@dataclass(frozen=True)
class Document:
    content: Section
    origin: str  # what messages call it
    folder: Path  # where its relative paths start
    is_file: bool  # a file may be a stranger's, so it names no code by itself


def read_document(study: StudyLike, scale: str | None = None) -> Document:
    if isinstance(study, Mapping):
        return _at_scale(study, scale, "study", Path.cwd(), is_file=False)
    if isinstance(study, str) and registry().has("study", study):
        plugin = registry().find("study", study)
        content = registry().create("study", Choice(plugin.name, **({"scale": scale} if scale else {})))
        return _at_scale(content, None, plugin.name, Path.cwd(), is_file=False)
    path = Path(study).expanduser()
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise RobcapsError(f"There is no study file at {path}.")
        raise UnknownNameError("study", str(study), (plugin.name for plugin in registry().of_kind("study")))
    return _at_scale(_read_toml(path), scale, str(path), path.parent, is_file=True)


def _read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MOST_BYTES:
        raise RobcapsError(f"{path} is larger than {MOST_BYTES:,} bytes, so it is no study file.")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise RobcapsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        hint = 'Names and fractions go in quotes, as in attacks = ["pgd"] and eps = ["8/255"].'
        raise RobcapsError(f"{path} is not valid TOML: {error}. {hint}") from error


def _check_options_are_in_place(top: Section) -> None:
    """The nearest key to `steps` and to `epochs` is `eps`, which would mislead."""
    for key in top.without(_KEYS):
        if key in Recipe().to_dict():
            raise RobcapsError(f"{key!r} is a setting of the training. Write train = {{ {key} = ... }}.")
        if key in ("steps", "step_size", "restarts", "norm", "targeted"):
            raise RobcapsError(f'{key!r} is an option of an attack. Write attacks = [{{ name = "pgd", {key} = ... }}].')


def _at_scale(given: Mapping[str, Any], scale: str | None, origin: str, folder: Path, *, is_file: bool) -> Document:
    """The keys of `[scale.NAME]` replace those at the top, and its `train` settings are added to theirs."""
    with located(origin):
        _check_options_are_in_place(Section(given, "A study"))
        content = Section(given, "A study", (*_KEYS, "scale"))
        scales = {}
        for name, changes in Section(content.pop("scale", {}), "scale").items():
            with located(f"scale {name!r}"):
                scales[name] = Section(changes, "A scale", _KEYS)
        if scale is not None:
            changes = scales[nearest("scale", scale.replace("-", "_"), scales)]
            train = Section(content.get("train", {}), "train") | Section(changes.get("train", {}), "train")
            content.update(changes, train=train)
    content.setdefault("title", Path(origin).stem + (f" ({scale})" if scale else ""))
    return Document(content, origin, folder, is_file)
