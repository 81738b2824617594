"""Finding plugins by kind and name."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import metadata
from typing import Any

import pluggy

from robcaps_core.errors import PluginError, UnknownNameError, reason_of
from robcaps_core.options import Choice
from robcaps_core.plugins import builtin, declaration
from robcaps_core.plugins.declaration import API_VERSION, Plugin
from robcaps_core.progress import listener

SCRIPT = "this program"
_RUN_UNASKED = ("metric", "report", "writer", "objective")  # any run may load all of these


class Registry:
    """Every known plugin, and the packages that failed to say what they hold. A package goes by its module's name."""

    def __init__(self) -> None:
        self._providers: dict[tuple[str, str], dict[str, Plugin]] = {}
        self._declaring: list[Plugin] | None = None
        self._excused: set[str] = set()
        self.version = "unknown"  # of whichever distribution holds the core: the bundle, or the core alone
        self.broken: dict[str, str] = {}
        self.outside: dict[str, str] = {}  # the distribution of each package that did not come with the core

    def discover(self) -> None:
        """Call the hook of each installed package on its own, so that a broken one stops no other."""
        found = sorted(metadata.entry_points(group="robcaps"), key=lambda point: point.module != builtin.__name__)
        self.version = next((point.dist.version for point in found if point.name == "core" and point.dist), "unknown")
        homes = {dist: dist.name for dist in {point.dist for point in found} if dist}
        for point in found:
            home = homes[point.dist] if point.dist else point.module
            self.add_package(point, None if point.dist is found[0].dist else home)

    def add_package(self, entry_point: metadata.EntryPoint, distribution: str | None) -> None:
        """Add all that a package declares, or nothing."""
        package, self._declaring = entry_point.module, []
        if distribution:
            self.outside[package] = distribution
        try:
            with redirect_stdout(sys.stderr):
                _call_hook(entry_point.load(), self.register)
            for plugin in self._declaring:
                if builtin.__name__ in self._packages(plugin):
                    raise PluginError(f"Its {plugin.kind} {plugin.name!r} also comes from robcaps_core. Rename it.")
        except (Exception, SystemExit) as error:
            self.broken[package] = reason_of(error)
        else:
            self.broken.pop(package, None)
            for plugin in self._declaring:
                self.add(plugin, package)
        finally:
            self._declaring = None

    def register(self, plugin: Plugin) -> None:
        """Add a plugin for the package that is being read or, failing that, for the script."""
        if not isinstance(plugin, Plugin):
            raise PluginError(f"A hook or a script must register a `robcaps.Plugin`, not a {type(plugin).__name__}.")
        if self._declaring is not None:
            self._declaring.append(plugin)
        elif others := [package for package in self._packages(plugin) if package != SCRIPT]:
            raise PluginError(f"The {plugin.kind} {plugin.name!r} comes from both {others[0]} and {SCRIPT}. Rename it.")
        else:
            self.add(plugin)

    def add(self, plugin: Plugin, package: str = SCRIPT) -> None:
        self._providers.setdefault((plugin.kind, plugin.name.lower()), {})[package] = plugin

    def remove(self, kind: str, name: str) -> None:
        del self._providers[kind, name.lower()]

    def declared(self, kind: str | None = None) -> list[tuple[str, Plugin]]:
        """Each plugin with its package, sorted by name. Nothing is imported."""
        found = [pair for (each, _), pairs in self._providers.items() if kind in (each, None) for pair in pairs.items()]
        return sorted(found, key=lambda pair: pair[1].name)

    def of_kind(self, kind: str) -> list[Plugin]:
        """The plugins of one kind, sorted by name. Of those that run unasked, only the ones that can be made."""
        return [plugin for _, plugin in self.declared(kind) if kind not in _RUN_UNASKED or self._can_be_made(plugin)]

    def _can_be_made(self, plugin: Plugin) -> bool:
        if not self._is_outside(plugin):
            return True
        with self.excusing(plugin):
            self.create(plugin.kind, plugin.name)
            return True
        return False

    @contextmanager
    def excusing(self, plugin: Plugin) -> Iterator[None]:
        """Turn the failure of an outside package's plugin, which nobody asked for, into one note."""
        try:
            yield
        except (Exception, SystemExit) as error:
            if not self._is_outside(plugin):
                raise
            if (what := f"{plugin.kind} {plugin.name!r}") not in self._excused:
                self._excused.add(what)
                listener().note(f"Going on without the {what}: {reason_of(error)}")

    def _packages(self, plugin: Plugin) -> list[str]:
        return list(self._providers.get((plugin.kind, plugin.name.lower()), ()))

    def _is_outside(self, plugin: Plugin) -> bool:
        return any(package in self.outside for package in self._packages(plugin))

    def has(self, kind: str, name: str) -> bool:
        return (kind, name.lower()) in self._providers

    def unknown(self, what: str, name: str, valid: Iterable[str]) -> UnknownNameError:
        """The error for a missing name, which may be that of a package that was left out."""
        error = UnknownNameError(what, name, valid)
        left_out = (f"The plugin package {package} was left out: {why}" for package, why in self.broken.items())
        error.args = (" ".join([str(error), *left_out]),)
        return error

    def find(self, kind: str, name: str) -> Plugin:
        if not self.has(kind, name):
            raise self.unknown(kind, name, (plugin.name for _, plugin in self.declared(kind)))
        providers = self._providers[kind, name.lower()]
        if len(providers) > 1:
            removable = [self.outside[package] for package in providers if package in self.outside]
            fix = f"Rename one, or run `pip uninstall {removable[-1]}`." if removable else "Remove one of them."
            raise PluginError(f"The {kind} {name!r} comes from both {' and '.join(sorted(providers))}. {fix}")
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


def _call_hook(module: object, register: declaration.Register) -> None:
    targeted = getattr(module, "ROBCAPS_API", API_VERSION)
    if API_VERSION not in (targeted if isinstance(targeted, tuple | list) else [targeted]):
        raise PluginError(
            f"It targets plugin API {targeted!r}, and this robcaps has API {API_VERSION}. Upgrade the older of the two."
        )
    manager = pluggy.PluginManager("robcaps")
    manager.add_hookspecs(declaration)
    manager.register(module)
    manager.check_pending()
    if hasattr(module, "robcaps_register") and not manager.hook.robcaps_register.get_hookimpls():
        raise PluginError("Its `robcaps_register` is no hook. Put `@robcaps.hookimpl` above it.")
    manager.hook.robcaps_register(register=register)


_registry: Registry | None = None


def registry() -> Registry:
    """The installed plugins, discovered on first use."""
    global _registry
    if _registry is None:
        _registry = Registry()  # before the discovery, during which a package may call `register`
        try:
            _registry.discover()
        except BaseException:
            _registry = None
            raise
    return _registry


def core_version() -> str:
    return registry().version


def register(plugin: Plugin) -> None:
    """Add a plugin from a script, with no package around it. Doing so again replaces it."""
    registry().register(plugin)
