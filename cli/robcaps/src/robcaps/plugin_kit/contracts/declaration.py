"""What every plugin's declaration promises, whatever its kind."""

import dataclasses
import inspect
import subprocess
import sys

from robcaps.plugin_kit.contracts.check import Rules, require
from robcaps.plugin_kit.scaffold import PLAIN_NAME
from robcaps_core import AttackOptions, Plugin
from robcaps_core.plugins.registry import registry

CHECKS = Rules()

_IMPORTS_TORCH = "import sys; module, *sys.path[:] = sys.argv[1:]; __import__(module); sys.exit('torch' in sys.modules)"


@CHECKS.rule("")
def has_a_plain_name_and_a_summary(plugin: Plugin) -> None:
    require(
        PLAIN_NAME.fullmatch(plugin.name),
        f"The name {plugin.name!r} is awkward on a command line. Use small letters, digits and hyphens.",
    )
    require(plugin.summary.strip(), "It has no summary for `robcaps list`. Give it one sentence.")


@CHECKS.rule("Give each option a valid default, and a type of bool, int, float, str, a tuple of one, or `| None`.")
def declares_its_options(plugin: Plugin) -> None:
    fields = {field.name for field in dataclasses.fields(plugin.options)}
    require(
        inspect.get_annotations(plugin.options).keys() <= fields,
        f"The options in {plugin.options.__name__} are not fields. Put `@dataclass(frozen=True)` above the class.",
    )
    require(
        plugin.kind != "attack" or issubclass(plugin.options, AttackOptions),
        "The evaluation reads options that this attack lacks. Declare it with `robcaps.GradientOptions`, "
        "`robcaps.AttackOptions` or a subclass.",
    )
    plugin.configure(plugin.configure({}).to_dict())


@CHECKS.rule("A target is a class or function, or its `module:name`, and a name belongs to one package.")
def can_be_found_and_imported(plugin: Plugin) -> None:
    target = registry().find(plugin.kind, plugin.name).load()
    require(callable(target), f"Its target is a {type(target).__name__}. Name a class or function, as `module:name`.")


@CHECKS.rule("")
def is_listed_without_torch(plugin: Plugin) -> None:
    for package, declared in registry().declared(plugin.kind):
        if declared is plugin and package in registry().outside:
            finished = subprocess.run([sys.executable, "-c", _IMPORTS_TORCH, package, *sys.path], capture_output=True)
            require(
                not finished.returncode,
                f"Importing {package} imports torch, which slows every robcaps command. Keep only the options and "
                "the hook there, and give the target as text: `module:name`.",
            )


ESSENTIAL = [rule for rule in CHECKS if rule.function in (declares_its_options, can_be_found_and_imported)]
