"""`robcaps study`: its arguments."""

from typing import Any

import click

from robcaps.cli.failures import FAILURE


@click.command()
@click.argument("name", metavar="FILE.toml|NAME")
@click.option("--out", required=True, metavar="DIR", help="The study's folder. Name it again to resume.")
@click.option("--scale", metavar="NAME", help="smoke, small or full for a built-in study; a file names its own.")
@click.option(
    "--only",
    multiple=True,
    metavar="[AXIS=]NAME",
    help="Run only this block, data set or model, or such as attack=pgd and seed=0. Repeat to add or to narrow.",
)
@click.option("--dry-run", is_flag=True, help="Show the plan, what is done and the time that the rest would take.")
@click.option("--allow-code", multiple=True, metavar="FILE.py", help="Let the study file use models from this file.")
@click.option("--data-dir", metavar="DIR", help="Where data sets are kept. [default: $ROBCAPS_DATA_DIR]")
@click.option("--device", default="auto", metavar="NAME", help="cpu, cuda, cuda:1... [default: a GPU if any]")
@click.option("--batch-size", type=int, metavar="N", help="Images per pass in attacks. [default: by the device]")
def study(name: str, dry_run: bool, **options: Any) -> None:
    """Run a grid of models, data sets and attacks, and write its report.

    `robcaps list study` names the built-in ones. Start with: robcaps study robcaps --scale smoke --out smoke
    """
    from robcaps.cli.studying import run_and_show, show_plan
    from robcaps.study.api import Study

    checked = Study(name, **options)
    if dry_run:
        show_plan(checked)
    elif not run_and_show(checked):
        click.get_current_context().exit(FAILURE)
