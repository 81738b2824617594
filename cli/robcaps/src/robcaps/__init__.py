"""How robust is an image classifier, really? This is the core's API, with studies and a short way to write plugins."""

import pkgutil
from typing import Any

import robcaps_core

_OWN = {
    "register": "robcaps.plugin_kit.registering:register",
    "PlainAttack": "robcaps.plugin_kit.plain_attack:PlainAttack",
    "run_study": "robcaps.study.api:run_study",
    "read_study": "robcaps.study.folder:read_study",
}

__all__ = sorted({*robcaps_core.__all__, *_OWN})


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'robcaps' has no attribute {name!r}")
    return pkgutil.resolve_name(_OWN[name]) if name in _OWN else getattr(robcaps_core, name)


def __dir__() -> list[str]:
    return list(__all__)
