"""`robcaps report`: its work."""

from pathlib import Path

from robcaps.cli.out_folder import installed_reports
from robcaps_core import Compendium, storage


def write_report(compendium: Compendium, folder: storage.PathLike) -> list[Path]:
    """Run every installed report, and return the files that they wrote. A page comes first."""
    place = storage.writable_folder(folder)
    written = [path for report in installed_reports() for path in report.of_compendium(compendium, place)]
    return sorted(written, key=lambda path: path.suffix != ".html")
