"""Hashes of what determines a result: tensors, settings and source code."""

import hashlib
import inspect
import json
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy
import torch
from torch import Tensor

from robcaps_core.plugins.registry import core_version


def tensor_hash(tensors: Iterable[Tensor]) -> str:
    """SHA-256 of shapes, types and values, whatever the device and memory layout."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        flat = tensor.detach().cpu().contiguous().view(-1)
        # A lone value counts as contiguous under any stride, and a view as bytes needs a stride of 1.
        digest.update(flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def settings_hash(settings: object) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def source_hash(definitions: Iterable[object]) -> str | None:
    files = source_files(definitions)
    return None if files is None else files_hash(files)


def source_files(definitions: Iterable[object]) -> list[Path] | None:
    """The packages or scripts that define these classes and functions, with their bases.

    None when one of them has no source file, as in a notebook. Torch and the core are left to `versions`.
    """
    modules: set[str] = set()
    for definition in definitions:
        lineage = inspect.getmro(definition) if isinstance(definition, type) else [definition]
        modules.update((getattr(item, "__module__", None) or "builtins").partition(".")[0] for item in lineage)
    files: list[Path] = []
    for name in sorted(modules - {"torch", "robcaps_core"} - set(sys.stdlib_module_names)):
        file, folders = (getattr(sys.modules.get(name), key, None) for key in ("__file__", "__path__"))
        if file is None and folders:  # a package with no `__init__.py`
            files += [source for folder in folders for source in sorted(Path(folder).rglob("*.py"))]
        elif file is None or not Path(file).is_file():
            return None
        else:
            files += module_files(Path(file))
    return files


def module_files(file: Path) -> list[Path]:
    return sorted(file.parent.rglob("*.py")) if file.name == "__init__.py" else [file]


def files_hash(files: Iterable[Path]) -> str:
    return settings_hash([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


def versions() -> dict[str, str]:
    """The versions that can change a number."""
    return {
        "robcaps": core_version(),
        "torch": str(torch.__version__),
        "numpy": numpy.__version__,
        "python": ".".join(map(str, sys.version_info[:3])),
    }
