"""`robcaps run`: its arguments."""

from typing import Any

import click

from robcaps.cli.attack_arguments import attack_arguments, model_count, read_attacks
from robcaps.cli.startup import load_torch
from robcaps_core.errors import RobcapsError


@click.command()
@attack_arguments(
    model="Repeat to compare.",
    attack="An attack. Repeat to compare. With none, only clean accuracy.",
    eps="Budgets, such as 2/255,0.03. [default: the data set's]",
)
@click.option("--no-baseline", is_flag=True, help="With --defence, leave out the undefended model.")
@click.option("--out", metavar="DIR", help="Write results.json and pictures here. A repeated run resumes from it.")
def run(**options: Any) -> None:
    """Attack models, and report their robust accuracy."""
    if not model_count(options):
        raise RobcapsError("Name a model, as in: robcaps run --model deepcaps --attack vote-pgd")
    attacks, settings = read_attacks(options)

    load_torch()
    from robcaps.cli.running import run_attacks

    run_attacks(attacks, settings, options)
