"""`robcaps report`: its arguments."""

from pathlib import Path

import click

from robcaps_core.errors import RobcapsError


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="DIR...", type=click.Path(path_type=Path))
@click.option("--out", metavar="DIR", help="Where to write. With one folder to read, that folder is the default.")
@click.option("--title", metavar="TEXT", help="The page's heading.")
def report(sources: tuple[Path, ...], out: str | None, title: str | None) -> None:
    """Write an HTML page, figures and tables from stored results.

    DIR is a study's folder, or what run --out or transfer --out wrote, or one JSON file of theirs. The models of
    several are compared, and their seeds are averaged.
    """
    if missing := [source for source in sources if not source.expanduser().exists()]:
        raise RobcapsError(f"There is no such folder or file as {missing[0]}.")
    if len(sources) > 1 and not out:
        raise RobcapsError("Give --out DIR, for the report on several folders.")

    from robcaps.cli.reporting import report_on

    report_on([source.expanduser() for source in sources], out, title)
