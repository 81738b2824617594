"""`robcaps report`: its work."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robcaps.cli.out_folder import run_reports
from robcaps.cli.terminal import show
from robcaps_core import Compendium, RobcapsError, storage


def write_report(compendium: Compendium, folder: storage.PathLike) -> list[Path]:
    """Run every installed report, and return the files that they wrote. A page comes first."""
    place = storage.writable_folder(folder)
    written = run_reports(lambda report: report.of_compendium(compendium, place))
    return sorted(written, key=lambda path: path.suffix != ".html")


def report_on(sources: Sequence[Path], out: str | None, title: str | None) -> None:
    from robcaps.cli.report_sources import read_sources  # which imports the studies, and they import this module

    compendium = read_sources(sources)
    folder = Path(out or (sources[0] if sources[0].is_dir() else sources[0].parent))
    written = write_report(replace(compendium, title=title or compendium.title), folder)
    if not written:
        raise RobcapsError("No installed report writes about a folder. Install the package robcaps-page.")
    show(f"Wrote {written[0]}" + f", and {len(written) - 1:,} files of figures and tables" * (len(written) > 1))
