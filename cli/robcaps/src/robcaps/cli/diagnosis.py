"""`robcaps doctor`: what it finds out about the installation."""

import os
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from robcaps.cli.kernel_checks import check_kernel
from robcaps_core import PluginError, fingerprints, storage
from robcaps_core.devices import choose_device, device_name
from robcaps_core.plugins.registry import registry
from robcaps_core.precision import bfloat16_is_faster
from robcaps_core.progress import listener

_BUNDLE = "robcaps"


def diagnose(chosen_device: str) -> dict[str, Any]:
    device = choose_device(chosen_device)
    declared, kernels = registry().of_kind("kernel"), []
    with listener().task("Checking kernels", len(declared)) as advance:
        for plugin in declared:
            kernels.append(check_kernel(plugin, device))
            advance(1)
    others = {name: _version(name) for name in ("torchvision", "triton")}
    return {
        "versions": fingerprints.versions() | others | {"cuda": torch.version.cuda},
        "device": {"id": str(device), "name": device_name(device)},
        "precision": {"search": "bfloat16" if bfloat16_is_faster(device) else "float32", "verdict": "float32"},
        "folders": {"data": _folder(storage.data_dir()), "cache": _folder(storage.cache_dir())},
        "install": _install(),
        "broken_plugins": _broken_plugins(),
        "kernels": kernels,
    }


def _version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _folder(path: Path) -> dict[str, Any]:
    """Whether the folder is there, and could be written or made. Nothing is created."""
    # Unlike Path's, these tests do not raise inside a folder that may not be read.
    nearest = next(place for place in (path, *path.absolute().parents) if os.access(place, os.F_OK))
    writable = os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()
    return {"path": str(path), "exists": nearest == path, "writable": writable}


def _install() -> dict[str, Any]:
    """A package of the slim install declares an entry point that the bundle has too. A third party's does not."""
    targets: dict[str, set[str]] = {}
    for entry_point in (*metadata.entry_points(group="robcaps"), *metadata.entry_points(group="console_scripts")):
        if entry_point.dist:
            targets.setdefault(entry_point.dist.name, set()).add(entry_point.value)
    bundled = targets.pop(_BUNDLE, set())
    duplicates = sorted(name for name, declared in targets.items() if declared & bundled)
    return {"route": "mixed" if duplicates else "bundled" if bundled else "slim", "duplicates": duplicates}


def _broken_plugins() -> dict[str, str]:
    """Packages whose hook failed, names that two packages claim, and targets that cannot be imported."""
    broken = dict(registry().broken)
    for _, plugin in registry().declared():
        try:
            registry().find(plugin.kind, plugin.name).load()
        except PluginError as error:
            broken[f"{plugin.kind} {plugin.name}"] = str(error)
    return broken
