"""`robcaps list` and `robcaps info`."""

import re
from typing import Any

import click

from robcaps.cli.option_text import as_typed, declared_options, meaning
from robcaps.cli.settings import SCOPES
from robcaps.cli.terminal import complain, show, show_json, table
from robcaps.plugin_kit.health import Key, problems
from robcaps_core.errors import UnknownNameError
from robcaps_core.plugins.declaration import KINDS, Plugin
from robcaps_core.plugins.registry import registry
from robcaps_core.training.recipe import Recipe

_TRAINING = "train"


def _kind(given: str) -> str:
    kind = re.sub("ies$", "y", given.lower()).removesuffix("s").replace("defense", "defence")
    if kind not in KINDS:
        raise UnknownNameError("kind", given, KINDS)
    return kind


@click.command("list")
@click.argument("kind", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
def list_plugins(kind: str | None, as_json: bool) -> None:
    """List the installed plugins, or those of one KIND."""
    kinds = [_kind(kind)] if kind else KINDS
    declared = [pair for each in kinds for pair in registry().declared(each)]
    broken = problems(declared)
    entries = [_brief(plugin, broken) | {"package": package} for package, plugin in declared]
    if as_json:
        show_json(entries)
    else:
        for each in kinds:
            rows = [[entry["name"], _summary(entry)] for entry in entries if entry["kind"] == each]
            if rows or kind:
                show(table([each.capitalize(), ""], rows))
                show()
    for reason in broken.values():
        complain(reason)
    for package, reason in registry().broken.items():
        complain(f"The plugin package {package} is broken, and was left out: {reason}")


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="[KIND] NAME")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
def info(words: tuple[str, ...], as_json: bool) -> None:
    """Describe a plugin and its options. The name `train` gives the settings of a recipe."""
    if len(words) > 2:
        raise click.UsageError("Give one name, as in: robcaps info vote-pgd")
    name = words[-1]
    kinds = [_kind(words[0])] if len(words) == 2 else KINDS
    plugins = [registry().find(kind, name) for kind in kinds if registry().has(kind, name)]
    declared = registry().declared()
    broken = problems([(package, plugin) for package, plugin in declared if plugin in plugins])
    entries = [
        _brief(plugin, broken) | {"routing": plugin.routing, "options": declared_options(plugin.configure({}))}
        for plugin in plugins
    ]
    if words == (_TRAINING,):
        summary = "The settings of a recipe. Each model's recipes replace these defaults with their own."
        entries.append({"kind": _TRAINING, "name": "recipe", "summary": summary, "options": declared_options(Recipe())})
    if not entries:
        raise registry().unknown("plugin", name, {plugin.name for _, plugin in declared if plugin.kind in kinds})
    if as_json:
        show_json(entries)
    else:
        for entry in entries:
            _show(entry)
    for reason in broken.values():
        complain(reason)


def _brief(plugin: Plugin, broken: dict[Key, str]) -> dict[str, Any]:
    reason = broken.get((plugin.kind, plugin.name))
    return {"kind": plugin.kind, "name": plugin.name, "summary": plugin.summary} | (
        {"broken": reason} if reason else {}
    )


def _summary(entry: dict[str, Any]) -> str:
    return f"BROKEN, in {entry['package']}. {entry['summary']}" if "broken" in entry else entry["summary"]


def _show(entry: dict[str, Any]) -> None:
    show(f"{entry['name']} ({entry['kind']})", style="bold")
    show(entry["summary"])
    if entry.get("routing"):
        show(f"Its routing is {entry['routing']}, unless --routing names another.")
    if entry["options"]:
        rows = [[option["name"], as_typed(option["default"]), meaning(option)] for option in entry["options"]]
        show()
        show(table(["Option", "Default", "Meaning"], rows))
        if entry["kind"] in SCOPES:
            show(f"Change one with --set {entry['kind']}.OPTION=VALUE", style="dim")
