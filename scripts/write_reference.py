"""Writes docs/reference/ from the commands, the public signatures and docstrings, and the plugins' declarations."""

import ast
import inspect
import pkgutil
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import robcaps
import robcaps_core
from robcaps.cli.main import main
from robcaps.cli.option_text import as_typed, declared_options, meaning
from robcaps_core import AttackOptions, GradientOptions, Plugin, Recipe
from robcaps_core.plugins.declaration import KINDS
from robcaps_core.plugins.registry import Registry

FOLDER = Path(__file__).parent.parent / "docs" / "reference"

_ORIGIN = "`python scripts/write_reference.py` writes this page from the source."
_WIDEST_LINE = 100
_MARKS = {"abstractmethod": "Abstract.", "classmethod": "A class method."}
_PLURALS = {"routing": "Routing rules", "threat": "Threat models", "dataset": "Data sets", "study": "Studies"}

Definition = ast.FunctionDef | ast.ClassDef | ast.Assign


def pages() -> dict[str, str]:
    writers = {"commands.md": _commands, "python.md": _python, "options.md": _options}
    return {name: "\n\n".join(block for block in write() if block) + "\n" for name, write in writers.items()}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]]) if lines[1:] else ""


def _code(*words: str) -> str:
    return ", ".join(f"`{word}`" for word in words if word)


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield f"{_ORIGIN}\n[The command line](../usage.md) has what the commands share."
    contexts = list(_leaves(click.Context(main, info_name="robcaps")))
    links = [f"[`{each.command_path}`](#{each.command_path.replace(' ', '-')})" for each in contexts]
    summaries = [each.command.get_short_help_str(_WIDEST_LINE) for each in contexts]
    yield _table(["Command", "Does"], zip(links, summaries, strict=True))
    for context in contexts:
        command = context.command
        yield f"## {context.command_path}"
        yield f"```text\n{' '.join([context.command_path, *command.collect_usage_pieces(context)])}\n```"
        yield inspect.cleandoc(command.help or "")
        flags = [record for parameter in command.params if (record := _flag(parameter, context))]
        yield _table(["Flag", "Meaning"], flags)


def _leaves(context: click.Context) -> Iterator[click.Context]:
    if not isinstance(context.command, click.Group):
        yield context
        return
    for name, command in context.command.commands.items():
        yield from _leaves(click.Context(command, context, name))


def _flag(parameter: click.Parameter, context: click.Context) -> tuple[str, str] | None:
    record = parameter.get_help_record(context) if isinstance(parameter, click.Option) else None
    return record and (_code(record[0]), " ".join(record[1].split()).replace("<", "&lt;"))


def _python() -> Iterator[str]:
    yield "# Python API"
    yield f"{_ORIGIN}\nEach name is `robcaps.NAME`. [Getting started](../getting-started.md#in-python) has an example."
    sources = dict(sorted(_public_sources(), key=lambda pair: pair[0].lower()))
    definitions = {name: _definition(source, name) for name, source in sources.items()}
    for title, kind in (("Functions", ast.FunctionDef), ("Classes", ast.ClassDef)):
        yield f"## {title}"
        chosen = {name: node for name, node in definitions.items() if isinstance(node, kind)}
        yield ", ".join(f"[`{name}`](#{_heading(name, node)[1]})" for name, node in chosen.items())
        for name, node in chosen.items():
            yield f"### {_heading(name, node)[0]}"
            shown = _signature(node) if isinstance(node, ast.FunctionDef) else _outline(node, sources[name])
            yield f"```text\n{shown}\n```"
            yield ast.get_docstring(node) or ""
            if isinstance(node, ast.ClassDef):
                yield f"Attributes: {found}." if (found := _code(*_attributes(node))) else ""
                yield _table(["Member", "Does"], _members(node))
    yield "## Other names"
    values = {name: node.value for name, node in definitions.items() if isinstance(node, ast.Assign)}
    yield _table(["Name", "Is"], [[_code(name), _code(ast.unparse(value))] for name, value in values.items()])


def _heading(name: str, node: Definition) -> tuple[str, str]:
    """The text and its anchor. `attack` and `Attack` must not share one."""
    text = f"class {name}" if isinstance(node, ast.ClassDef) else name
    return text, text.lower().replace(" ", "-")


def _public_sources() -> Iterator[tuple[str, str]]:
    """Each name with its module's text, where types keep their short names under every version of Python and torch."""
    for package in (robcaps_core, robcaps):
        for line in ast.parse(Path(f"{inspect.getfile(package)}i").read_text("utf-8")).body:
            if isinstance(line, ast.ImportFrom) and (name := line.names[0].name) != "*":
                module = f"{package.__name__}.{line.module}" if line.level else str(line.module)
                yield name, inspect.getsource(pkgutil.resolve_name(module))


def _definition(source: str, name: str) -> Definition:
    for node in reversed(ast.parse(source).body):  # overloads come first
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return node
    raise LookupError(f"{name} is not defined in the module that the stub names.")


def _signature(node: ast.FunctionDef, widest: int = _WIDEST_LINE) -> str:
    text = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args)).replace("=", " = ")
    returns = f" -> {ast.unparse(node.returns)}" if node.returns and node.name != "__init__" else ""
    if len(node.name + text + returns) > widest:
        text = "\n    " + ",\n    ".join(re.split(r", (?=\*|/|\w+: )", text)) + ",\n"
    return re.sub(r"(?<== )'(.*?)'|'([\w\[\] |]+)'", _requoted, f"{node.name}({text}){returns}")


def _requoted(match: re.Match[str]) -> str:
    """A default keeps its quotes, and a type loses them."""
    return match[2] or f'"{match[1]}"'


def _outline(node: ast.ClassDef, source: str) -> str:
    """The class with its public fields and their comments. An option's default stands for its declaration."""
    bases = ", ".join(map(ast.unparse, node.bases))
    lines = [f"class {node.name}({bases})" if bases else f"class {node.name}"]
    for field in node.body:
        if isinstance(field, ast.AnnAssign) and not (name := ast.unparse(field.target)).startswith("_"):
            value = field.value
            if isinstance(value, ast.Call) and ast.unparse(value.func) in ("option", "field"):
                value = value.args[0] if value.args else None
            lines.append(f"    {name}: {ast.unparse(field.annotation)}" + (f" = {ast.unparse(value)}" if value else ""))
            lines[-1] += "".join(source.splitlines()[field.lineno - 1].partition("  # ")[1:])
    return "\n".join(lines)


def _attributes(node: ast.ClassDef) -> list[str]:
    """The public names that its `__init__` sets."""
    return sorted(
        {
            item.attr
            for member in node.body
            if isinstance(member, ast.FunctionDef) and member.name == "__init__"
            for item in ast.walk(member)
            if isinstance(item, ast.Attribute) and isinstance(item.ctx, ast.Store) and item.attr[0] != "_"
        }
    )


def _members(node: ast.ClassDef) -> Iterator[list[str]]:
    for member in node.body:
        if isinstance(member, ast.FunctionDef) and (member.name[0] != "_" or member.name in ("__init__", "__call__")):
            marks = " ".join(map(ast.unparse, member.decorator_list))
            shown = _signature(member, widest=1000)
            shown = shown.replace("() ->", ":") if "property" in marks else shown
            about = " ".join((ast.get_docstring(member) or "").split())
            said = [words for mark, words in _MARKS.items() if mark in marks]
            yield [_code(shown), " ".join([*said, about]).strip()]


def _options() -> Iterator[str]:
    yield "# Plugins and their options"
    yield (
        f"{_ORIGIN}\n`robcaps list` and `robcaps info NAME` give the same, for your own plugins too.\n"
        "Set an option with `--set KIND.OPTION=VALUE` or `robcaps.Choice(NAME, OPTION=VALUE)`."
    )
    installed = Registry()
    installed.discover()
    for kind in KINDS:
        plugins = [plugin for package, plugin in installed.declared(kind) if package not in installed.outside]
        yield f"## {_PLURALS.get(kind, f'{kind.capitalize()}s')}"
        yield _table(["Name", "Is"], [[_code(plugin.name), plugin.summary] for plugin in plugins])
        if kind == "attack":
            yield "### Every attack"
            yield _option_table({"": declared_options(AttackOptions())})
            yield "### Every gradient attack"
            yield _option_table({"": declared_options(GradientOptions())}, declared_options(AttackOptions()))
        families = defaultdict(list)
        for plugin in plugins:
            families[plugin.options].append(plugin)
        for family in families.values():
            yield from _family(family)
    yield "## Recipes"
    yield "Set these with `--set train.OPTION=VALUE`. A model's [recipes](../training.md#recipes) replace the defaults."
    yield _option_table({"": declared_options(Recipe())})


def _family(plugins: Sequence[Plugin]) -> Iterator[str]:
    """Plugins that share a declaration, and differ only in their defaults."""
    base = next((base for base in (GradientOptions, AttackOptions) if issubclass(plugins[0].options, base)), None)
    options = {plugin.name: declared_options(plugin.configure({})) for plugin in plugins}
    if table := _option_table(options, declared_options(base()) if base else []):
        yield f"### {_code(*options)}"
        yield (
            "These add to [those of every gradient attack](#every-gradient-attack)." if base is GradientOptions else ""
        )
        yield table


def _option_table(options: dict[str, list[dict[str, Any]]], said: Sequence[dict[str, Any]] = ()) -> str:
    rows = []
    for variants in zip(*options.values(), strict=True):
        if any(variant not in said for variant in variants):
            defaults = {name: as_typed(variant["default"]) for name, variant in zip(options, variants, strict=True)}
            usual, *others = (value for value, _ in Counter(defaults.values()).most_common())
            exceptions = [
                f"{_code(value)} in {', '.join(name for name in defaults if defaults[name] == value)}"
                for value in others
            ]
            rows.append([_code(variants[0]["name"]), "; ".join([_code(usual), *exceptions]), meaning(variants[0])])
    return _table(["Option", "Default", "Meaning"], rows)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, "utf-8")
