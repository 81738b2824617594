"""Checking an example that cannot be run here, against the real commands, plugins and functions."""

import ast
import inspect
import tomllib

import click

import robcaps
from robcaps.cli.attack_arguments import read_attacks
from robcaps.cli.choices import model_requests
from robcaps.cli.main import main
from robcaps.cli.settings import read_settings, share_out
from robcaps.study.document import read_document
from robcaps.study.exhibits import read_exhibits
from robcaps.study.grid import expand
from robcaps_core.models.factories import names_a_file
from robcaps_core.options import parse_number
from robcaps_core.plugins.registry import registry


def check_command(arguments):
    command, words = main, list(arguments)
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    options = command.make_context(command.name, words).params
    if command.name == "study":
        check_study(options["name"], options["scale"])
    if "dataset" not in options:
        return
    training = command.name == "train"
    settings = read_settings(options["assignments"], "train") if training else read_attacks(options)[1]
    models = [options["model"]] if training else options["models"]
    model_requests([model for model in models if not names_a_file(model)], [], options["routing"], settings)
    share_out("defence", [registry().find("defence", name) for name in options["defences"]], settings["defence"])
    dataset = "files" if "." in options["dataset"] else options["dataset"]
    share_out("dataset", [registry().find("dataset", dataset)], settings["dataset"])
    robcaps.Recipe().updated({key: value for key, value in settings["train"].items() if key != "seed"}, "train")
    assert options["recipe"] in ("quick", "fast", "paper")
    for budgets in options.get("eps", ()):
        for budget in budgets.split(","):
            parse_number(budget, "A budget")


def check_study(study, scale=None):
    document = read_document(study, scale)
    read_exhibits(document, expand(document, set()))


def check_toml(text):
    study = tomllib.loads(text)
    for scale in (None, *study.get("scale", ())):
        check_study(study, scale)


def check_python(text):
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[0] == "robcaps":
            keywords = {keyword.arg: None for keyword in node.keywords}
            inspect.signature(getattr(robcaps, node.func.attr)).bind(*node.args, **keywords)
