"""How robust is an image classifier, really? This package is the core's API under a shorter name, with studies."""

import pkgutil
from typing import Any

import robcaps_core

_OWN = {"run_study": "robcaps.study.api:run_study", "read_study": "robcaps.study.folder:read_study"}

__all__ = [*robcaps_core.__all__, *_OWN]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'robcaps' has no attribute {name!r}")
    return pkgutil.resolve_name(_OWN[name]) if name in _OWN else getattr(robcaps_core, name)


def __dir__() -> list[str]:
    return list(__all__)
