"""What a package tells robcaps about each thing that it adds."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pluggy

from robcaps_core.errors import PluginError, UnknownNameError, first_line
from robcaps_core.options import Options

API_VERSION = 1  # raised only by a change that breaks plugins; a package states its own as `ROBCAPS_API`

KINDS = (
    "model",
    "routing",
    "attack",
    "objective",
    "threat",
    "dataset",
    "metric",
    "defence",
    "report",
    "writer",
    "kernel",
    "study",
)

hookspec = pluggy.HookspecMarker("robcaps")
hookimpl = pluggy.HookimplMarker("robcaps")


@dataclass(frozen=True)
class Plugin:
    """One named model, attack, data set or other kind.

    `target` is the class or factory, or its `module:name`, which delays importing torch until it is used.
    `defaults` replace those of `options`, which makes a variant out of an existing target.
    """

    kind: str
    name: str
    summary: str
    target: str | Callable[..., Any]
    options: type[Options] = Options
    defaults: Mapping[str, object] = field(default_factory=dict)
    routing: str | None = None  # a model's default routing; None when it does not route
    opens_paths: bool = False  # a data set that is handed the user's own files as its option `path`

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UnknownNameError("kind of plugin", self.kind, KINDS)
        if not isinstance(self.name, str) or not self.name or not isinstance(self.summary, str):
            raise PluginError("A Plugin takes its kind, its name and a summary as text, and then its target.")
        if not (isinstance(self.options, type) and issubclass(self.options, Options)):
            raise PluginError(f"The options of {self.name!r} must be a subclass of `robcaps.Options`, not an instance.")

    def load(self) -> Any:
        """Import the target."""
        if not isinstance(self.target, str):
            return self.target
        try:
            return pkgutil.resolve_name(self.target)
        except (Exception, SystemExit) as error:
            raise PluginError(f"The {self.kind} {self.name!r} cannot be imported ({first_line(error)}).") from error

    def configure(self, values: Mapping[str, object]) -> Any:
        """Check `values` and fill in the remaining options."""
        owner = f"{self.kind} {self.name!r}"
        return self.options().updated(self.defaults, owner).updated(values, owner)


Register = Callable[[Plugin], None]


@hookspec
def robcaps_register(register: Register) -> None:
    """Call `register` once for each `Plugin` in the package."""
