"""The arguments that `run`, `transfer` and `export` have in common."""

from collections.abc import Callable
from typing import Any

import click

from robcaps.cli.settings import Settings, read_settings, share_out
from robcaps.cli.shared_options import shared_options
from robcaps_core.errors import RobcapsError
from robcaps_core.options import Choice
from robcaps_core.plugins.registry import registry

Command = Callable[..., Any]


def attack_arguments(*, model: str, attack: str, eps: str, samples: str = "") -> Callable[[Command], Command]:
    """The keywords end the help of those options, with what differs between the commands."""
    samples = f"Test images, by a seeded shuffle. [default: 1000; 256 on mnist-5k{samples}]"
    options = (
        click.option("--model", "models", multiple=True, metavar="NAME", help=f"A model, or file.py:factory. {model}"),
        click.option("--attack", "attacks", multiple=True, metavar="NAME", help=attack),
        click.option(
            "--weights",
            multiple=True,
            metavar="FILE",
            help="A checkpoint or state dict for each model. Without, the model is trained by --recipe and cached.",
        ),
        click.option("--eps", multiple=True, metavar="LIST", help=eps),
        click.option(
            "--norm", metavar="linf|l2", help="The norm of the budgets. [default: linf; l2 in minimum-norm attacks]"
        ),
        click.option("--steps", metavar="N", help="Steps of the attack."),
        click.option("--samples", metavar="N|all", help=samples),
        click.option(
            "--batch-size", type=click.IntRange(1, 2**20), metavar="N", help="Images per pass. [default: by the device]"
        ),
        click.option(
            "--seed",
            type=click.IntRange(0, 2**32 - 1),
            default=0,
            metavar="N",
            help="Seeds the choice of samples and the attack. Training has its own: --set train.seed=N.",
        ),
    )

    def decorate(command: Command) -> Command:
        command = shared_options(command)
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def model_count(options: dict[str, Any]) -> int:
    return max(len(options["models"]), len(options["weights"]))


def read_attacks(options: dict[str, Any]) -> tuple[list[Choice], Settings]:
    """The distinct attacks with their checked options, and every `--set`."""
    settings = read_settings(options["assignments"], unscoped="attack")
    settings["attack"] |= {name: options[name] for name in ("norm", "steps") if options[name] is not None}
    plugins = [registry().find("attack", name) for name in dict.fromkeys(map(str.lower, options["attacks"]))]
    attacks = share_out("attack", plugins, settings["attack"])
    if options["eps"] and not attacks:
        raise RobcapsError("--eps needs an attack, such as --attack pgd.")
    return attacks, settings
