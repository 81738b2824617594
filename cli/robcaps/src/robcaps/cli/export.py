"""`robcaps export`: its arguments."""

from typing import Any

import click

from robcaps.cli.attack_arguments import attack_arguments, model_count, read_attacks
from robcaps.cli.startup import load_torch
from robcaps_core.errors import RobcapsError


@click.command()
@attack_arguments(
    model="With none, the data set itself is saved.",
    attack="The attack. It runs every step, unless --set early_stop=true.",
    eps="One budget, such as 8/255. A minimum-norm attack needs none.",
    samples="; all with no model",
)
@click.option("--out", required=True, metavar="FILE.npz|DIR", help="A new .npz file, or a new folder of PNG images.")
def export(**options: Any) -> None:
    """Save adversarial examples or a test set as 8-bit images.

    Examples are judged after rounding, and --dataset reads either format back.
    """
    attacks, settings = read_attacks(options)
    if not model_count(options) == len(attacks) <= 1:
        raise RobcapsError(
            "Name one model and one attack, as in: robcaps export --model lenet --attack pgd --eps 0.1 --out pgd.npz. "
            "A data set alone needs neither."
        )

    load_torch()
    from robcaps.cli.exporting import export_images

    export_images(attacks[0] if attacks else None, settings, options)
