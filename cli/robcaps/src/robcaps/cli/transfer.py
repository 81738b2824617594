"""`robcaps transfer`: its arguments."""

from typing import Any

import click

from robcaps.cli.attack_arguments import attack_arguments, model_count, read_attacks
from robcaps.cli.startup import load_torch
from robcaps_core.errors import RobcapsError


@click.command()
@attack_arguments(
    model="Give two or more.",
    attack="The attack. It runs every step, unless --set early_stop=true.",
    eps="Budgets, such as 2/255,0.03. [default: the data set's; no limit for a minimum-norm attack]",
)
@click.option("--out", metavar="DIR", help="Write transfer.json and its heat map here.")
def transfer(**options: Any) -> None:
    """Score each model on the others' adversarial examples."""
    attacks, settings = read_attacks(options)
    if model_count(options) < 2 or len(attacks) != 1:
        raise RobcapsError(
            "Name two models or more and one attack, as in: "
            "robcaps transfer --model deepcaps --model lenet --attack pgd"
        )

    load_torch()
    from robcaps.cli.transferring import transfer_examples

    transfer_examples(attacks[0], settings, options)
