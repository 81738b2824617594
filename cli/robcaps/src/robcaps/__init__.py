"""How robust is an image classifier, really? This package is the core's API under a shorter name."""

from typing import Any

import robcaps_core

__all__ = robcaps_core.__all__


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'robcaps' has no attribute {name!r}")
    return getattr(robcaps_core, name)


def __dir__() -> list[str]:
    return list(__all__)
