"""`--set [kind.]option=value`, and handing each setting to the plugins that declare it."""

import dataclasses
from collections.abc import Sequence

from robcaps_core.errors import RobcapsError, UnknownNameError
from robcaps_core.options import Choice
from robcaps_core.plugins.declaration import Plugin

SCOPES = ("attack", "model", "routing", "dataset", "defence", "train")

Settings = dict[str, dict[str, str]]


def read_settings(assignments: Sequence[str], unscoped: str) -> Settings:
    settings: Settings = {scope: {} for scope in SCOPES}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise RobcapsError(f"--set takes option=value, such as steps=100 or train.epochs=5, not {assignment!r}.")
        scope, _, name = key.strip().lower().replace("-", "_").rpartition(".")
        if scope and scope not in SCOPES:
            raise UnknownNameError("--set scope", scope, SCOPES)
        settings[scope or unscoped][name] = value.strip()
    return settings


def share_out(kind: str, plugins: Sequence[Plugin], values: dict[str, str]) -> list[Choice]:
    """Give each plugin the values that it declares, and check them. A value that none declares is an error."""
    declared = [{field.name for field in dataclasses.fields(plugin.options)} for plugin in plugins]
    for name in values:
        if not plugins:
            raise RobcapsError(f"The {kind} option {name!r} was set, and no {kind} is in use.")
        if not any(name in names for names in declared):
            owners = " or ".join(plugin.name for plugin in plugins)
            raise UnknownNameError("option", name, set().union(*declared), where=f" of {owners}")
    shares = [{name: value for name, value in values.items() if name in names} for names in declared]
    for plugin, share in zip(plugins, shares, strict=True):
        plugin.configure(share)
    return [Choice(plugin.name, **share) for plugin, share in zip(plugins, shares, strict=True)]
