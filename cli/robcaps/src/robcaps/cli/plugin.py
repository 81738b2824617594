"""`robcaps plugin new` and `robcaps plugin check`."""

import shlex
from pathlib import Path

import click

from robcaps.cli.settings import read_settings, share_out
from robcaps.cli.terminal import complain, show
from robcaps.plugin_kit.scaffold import COMMANDS, scaffold
from robcaps.plugin_kit.sources import chosen_plugins
from robcaps_core.options import Choice
from robcaps_core.plugins.declaration import KINDS


@click.group()
def plugin() -> None:
    """Start a plugin package, or check one."""


@plugin.command()
@click.argument("name")
@click.option("--kind", required=True, type=click.Choice(list(COMMANDS), case_sensitive=False), help="What it adds.")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="A new or empty folder. [default: ./NAME]")
def new(name: str, kind: str, out: Path | None) -> None:
    """Write an installable package with a working example and its tests."""
    folder, names = scaffold(name, kind, out)
    place = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    show(f"Wrote {folder}. The {kind} is in {folder / 'src' / names['module'] / kind}.py. Next:")
    for command in (f"pip install -e {place}", f"robcaps plugin check {place}", names["command"]):
        show(f"  {command}")


@plugin.command()
@click.argument("words", nargs=-1, metavar="[FOLDER | NAME]...")
@click.option("--kind", type=click.Choice(KINDS, case_sensitive=False), help="Check only plugins of this kind.")
@click.option("--set", "assignments", multiple=True, metavar="OPTION=VALUE", help="An option of the plugins. Repeats.")
def check(words: tuple[str, ...], kind: str | None, assignments: tuple[str, ...]) -> None:
    """Run the contract checks. The exit status is 1 if one fails.

    Give plugins' names, or the folders of packages, which need not be installed. The default is the package in this
    folder or, if there is none, every installed package that did not come with robcaps.
    """
    values = {name: value for scope in read_settings(assignments, "attack").values() for name, value in scope.items()}
    declared = chosen_plugins(words, kind)
    choices = share_out("plugin", [each for _, each in declared], values) if values else None

    from robcaps.cli.plugin_checking import check_plugin

    failures = 0
    for position, (package, each) in enumerate(declared):
        failures += check_plugin(package, each.kind, choices[position] if choices else Choice(each.name))
    if failures:
        complain(f"Error: {failures} check{'s' * (failures > 1)} failed.")
        raise SystemExit(1)
