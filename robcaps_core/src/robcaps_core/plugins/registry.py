"""Finding plugins by kind and name."""

import functools
from importlib import metadata
from typing import Any

import pluggy

from robcaps_core.errors import PluginError, UnknownNameError, first_line
from robcaps_core.options import Choice
from robcaps_core.plugins import declaration
from robcaps_core.plugins.declaration import Plugin


class Registry:
    """Every known plugin, and the packages that failed to say what they hold."""

    def __init__(self) -> None:
        self._providers: dict[tuple[str, str], dict[str, Plugin]] = {}
        self.broken: dict[str, str] = {}

    def discover(self) -> None:
        """Call the hook of each installed package on its own, so that a broken one stops no other."""
        for entry_point in metadata.entry_points(group="robcaps"):
            manager = pluggy.PluginManager("robcaps")
            manager.add_hookspecs(declaration)
            declared: list[Plugin] = []
            try:
                manager.register(entry_point.load())
                manager.check_pending()
                manager.hook.robcaps_register(register=declared.append)
            except Exception as error:
                self.broken[entry_point.module] = first_line(error)
                continue
            for plugin in declared:
                self.add(plugin, entry_point.module)

    def add(self, plugin: Plugin, package: str = "this program") -> None:
        self._providers.setdefault((plugin.kind, plugin.name.lower()), {})[package] = plugin

    def remove(self, kind: str, name: str) -> None:
        del self._providers[kind, name.lower()]

    def of_kind(self, kind: str) -> list[Plugin]:
        """The plugins of one kind, sorted by name."""
        found = [plugin for providers in self._providers.values() for plugin in providers.values()]
        return sorted((plugin for plugin in found if plugin.kind == kind), key=lambda plugin: plugin.name)

    def has(self, kind: str, name: str) -> bool:
        return (kind, name.lower()) in self._providers

    def find(self, kind: str, name: str) -> Plugin:
        if not self.has(kind, name):
            raise UnknownNameError(kind, name, (plugin.name for plugin in self.of_kind(kind)))
        providers = self._providers[kind, name.lower()]
        if len(providers) > 1:
            raise PluginError(f"The {kind} {name!r} comes from both {' and '.join(providers)}. Remove one of them.")
        return next(iter(providers.values()))

    def resolve(self, kind: str, chosen: str | Choice) -> Choice:
        """Check a choice, and spell out its name and every option."""
        choice = Choice.of(chosen)
        plugin = self.find(kind, choice.name)
        return Choice(plugin.name, **plugin.configure(choice.options).to_dict())

    def create(self, kind: str, chosen: str | Choice, *arguments: object) -> Any:
        """Call the plugin's target with `arguments` and then its options."""
        choice = Choice.of(chosen)
        plugin = self.find(kind, choice.name)
        options = plugin.configure(choice.options)
        return plugin.load()(*arguments, options)


@functools.cache
def registry() -> Registry:
    """The installed plugins, discovered on first use."""
    found = Registry()
    found.discover()
    return found


def core_version() -> str:
    """The version of whichever distribution holds the core: the bundle, or the core alone."""
    distributions = (entry_point.dist for entry_point in metadata.entry_points(group="robcaps", name="core"))
    return next((distribution.version for distribution in distributions if distribution), "unknown")


def register(plugin: Plugin) -> None:
    """Add a plugin from a script, with no package around it."""
    registry().add(plugin)
