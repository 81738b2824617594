"""What the shell offers for each argument. Names come from the plugins' declarations, so no torch is imported."""

from collections.abc import Callable, Iterable, Sequence

import click
from click.shell_completion import CompletionItem

from robcaps_core.plugins.declaration import KINDS
from robcaps_core.plugins.registry import registry

Offers = Callable[[], Iterable[tuple[str, str | None]]]  # each word with its description


def _plugins(kind: str | None) -> Offers:
    return lambda: ((plugin.name, plugin.summary) for _, plugin in registry().declared(kind))


def _words(words: Sequence[str]) -> Offers:
    return lambda: ((word, None) for word in words)


class _Completed(click.types.StringParamType):
    """Any text. The shell offers the words that fit or, failing those, its own completion of `paths`."""

    def __init__(self, *offers: Offers, paths: str | None = None) -> None:
        self._offers, self._paths = offers, paths

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        known = {word: about for offer in self._offers for word, about in offer()}
        found = [CompletionItem(word, help=known[word]) for word in known if word.startswith(incomplete.lower())]
        return found or ([CompletionItem(incomplete, type=self._paths)] if self._paths else [])


# An option goes by its flag, and a positional argument by its command.
_COMPLETED = {
    "--model": _Completed(_plugins("model"), paths="file"),
    "--attack": _Completed(_plugins("attack")),
    "--dataset": _Completed(_plugins("dataset"), paths="file"),
    "--defence": _Completed(_plugins("defence")),
    "--routing": _Completed(_plugins("routing")),
    "--recipe": _Completed(_words(("quick", "fast", "paper"))),
    "--norm": _Completed(_words(("linf", "l2"))),
    "--device": _Completed(_words(("auto", "cpu", "cuda"))),
    "--scale": _Completed(_words(("smoke", "small", "full"))),
    "--weights": _Completed(paths="file"),
    "--allow-code": _Completed(paths="file"),
    "--out": _Completed(paths="file"),
    "--data-dir": _Completed(paths="dir"),
    "study": _Completed(_plugins("study"), paths="file"),
    "list": _Completed(_words(KINDS)),
    "info": _Completed(_plugins(None), _words((*KINDS, "train"))),
    "check": _Completed(_plugins(None), paths="dir"),
}


def add_completion(command: click.Command) -> None:
    """Complete the plain-text arguments of a command, and of those under it."""
    for parameter in command.params:
        key = parameter.opts[0] if isinstance(parameter, click.Option) else command.name
        if parameter.type is click.STRING and key in _COMPLETED:
            parameter.type = _COMPLETED[key]
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            add_completion(subcommand)
