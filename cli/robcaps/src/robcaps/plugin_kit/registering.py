"""`robcaps.register`, which also takes a bare class or function. Given a `Plugin`, it imports no torch."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from robcaps_core.plugins.declaration import Plugin
from robcaps_core.plugins.registry import registry

Target = TypeVar("Target", bound=Callable[..., Any] | Plugin)


@overload
def register(target: Target, /, **declared: Any) -> Target: ...
@overload
def register(kind: str, target: Target, /, **declared: Any) -> Target: ...
@overload
def register(kind: str, name: str, target: Target, /, **declared: Any) -> Target: ...
@overload
def register(*kind_and_name: str, **declared: Any) -> Callable[[Target], Target]: ...
def register(*given: Any, **declared: Any) -> Any:
    """Add a class, a function or a `Plugin` from a script, with no package around it. Doing so again replaces it.

    `register([kind, [name,]] target)` returns the target, and without one is a decorator. Keywords are those of
    `Plugin`. A class's kind comes from its base, and a name and summary from the target's own.
    """
    if not given or isinstance(given[-1], str):
        return lambda target: register(*given, target, **declared)
    *kind_and_name, target = given
    if isinstance(target, Plugin):
        registry().register(target)
    else:
        from robcaps.plugin_kit.short_form import declare  # it imports torch

        registry().register(declare(target, *kind_and_name, **declared))
    return target
