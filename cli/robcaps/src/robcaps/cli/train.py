"""`robcaps train`: its arguments."""

from typing import Any

import click

from robcaps.cli.settings import read_settings, share_out
from robcaps.cli.shared_options import shared_options
from robcaps.cli.startup import load_torch


@click.command()
@click.option("--model", required=True, metavar="NAME", help="A model, or file.py:factory.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="The first seed.")
@click.option(
    "--seeds", type=click.IntRange(1, 1000), default=1, metavar="N", help="Train this many, for mean ± deviation."
)
@click.option("--out", metavar="FILE", help="Write the checkpoint here, with pictures of the training beside it.")
@shared_options
def train(**options: Any) -> None:
    """Train a model, and report its test accuracy.

    An interrupted run resumes when the command is repeated. An option without a kind, as in --set epochs=5,
    changes the recipe.
    """
    settings = read_settings(options["assignments"], unscoped="train")
    share_out("attack", [], settings["attack"])

    load_torch()
    from robcaps.cli.training import train_seeds

    train_seeds(settings, options)
