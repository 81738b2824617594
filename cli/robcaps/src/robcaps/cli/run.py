"""`robcaps run`: its arguments."""

from typing import Any

import click

from robcaps.cli.settings import read_settings, share_out
from robcaps.cli.shared_options import shared_options
from robcaps_core.errors import RobcapsError
from robcaps_core.plugins.registry import registry


@click.command()
@click.option(
    "--model", "models", multiple=True, metavar="NAME", help="A model, or file.py:factory. Repeat to compare."
)
@click.option(
    "--attack", "attacks", multiple=True, metavar="NAME", help="Repeat to compare. With none, only clean accuracy."
)
@click.option("--weights", multiple=True, metavar="FILE", help="One for each model. Without, it is trained and cached.")
@click.option("--eps", multiple=True, metavar="LIST", help="Budgets, such as 2/255,0.03. [default: the data set's]")
@click.option("--norm", metavar="linf|l2", help="The norm of the budgets. [default: linf]")
@click.option("--steps", metavar="N", help="Steps of the attack.")
@click.option("--samples", metavar="N|all", help="Test images, by a seeded shuffle. [default: 1000; 256 on mnist-5k]")
@click.option("--batch-size", type=click.IntRange(min=1), metavar="N", help="Images per pass.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Seeds the choice of samples and the attack. Training has its own: --set train.seed=N.",
)
@click.option("--out", metavar="DIR", help="Write results.json, the accuracy curve and example images here.")
@shared_options
def run(**options: Any) -> None:
    """Attack models, and report their robust accuracy."""
    if not options["models"] and not options["weights"]:
        raise RobcapsError("Name a model, as in: robcaps run --model deepcaps --attack vote-pgd")
    settings = read_settings(options["assignments"], unscoped="attack")
    settings["attack"] |= {name: options[name] for name in ("norm", "steps") if options[name] is not None}
    plugins = [registry().find("attack", name) for name in dict.fromkeys(map(str.lower, options["attacks"]))]
    attacks = share_out("attack", plugins, settings["attack"])
    if options["eps"] and not attacks:
        raise RobcapsError("--eps needs an attack, such as --attack pgd.")

    from robcaps.cli.running import run_attacks

    run_attacks(attacks, settings, options)
