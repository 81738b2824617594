"""What `--out DIR` writes."""

import json
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from robcaps_core import Report, Result, storage
from robcaps_core.evaluation.example_file import examples_path, save_examples
from robcaps_core.plugins.registry import registry
from robcaps_core.progress import listener


class _ExampleImages(Report):
    """Keeps the images that JSON cannot hold, for `robcaps report` to show later."""

    def of_results(self, results: Sequence[Result], folder: Path) -> list[Path]:
        path = folder / "results.json"
        save_examples([result.to_dict() for result in results], [result.examples for result in results], path)
        return [examples_path(path)] if examples_path(path).exists() else []


def run_reports(draw: Callable[[Report], list[Path]]) -> list[Path]:
    """The files that the installed reports write."""
    written: list[Path] = []
    for plugin in registry().of_kind("report"):
        with registry().excusing(plugin):
            written += draw(registry().create("report", plugin.name))
    return written


def write_out(out: str, stem: str, content: object, draw: Callable[[Report, Path], list[Path]]) -> None:
    """Write `content` as JSON, keep any earlier file of that name, and run every installed report."""
    folder = storage.writable_folder(out)
    path = folder / f"{stem}.json"
    with storage.locked(path, "writing to the same folder"):
        if path.exists() and path.read_text(encoding="utf-8", errors="replace") != storage.as_json(content):
            earlier = storage.set_aside(path)
            if examples_path(path).exists():
                examples_path(path).replace(examples_path(earlier))
            listener().note(f"Kept the earlier results as {earlier}")
        storage.write_json(path, content)
        written = [path, *draw(_ExampleImages(), folder), *run_reports(lambda report: draw(report, folder))]
        _remove_outdated_pictures(folder / f".{stem}-pictures.json", written)
    listener().note(f"Wrote {', '.join(file.name for file in written)} to {folder}")
    listener().note(f"For one page with all of it: {shlex.join(['robcaps', 'report', str(folder)])}")


def _remove_outdated_pictures(listing: Path, written: Sequence[Path]) -> None:
    """A picture of the earlier results must not be taken for one of these. Only those that a run drew are removed."""
    drawn = {file.name for file in written if file.suffix == ".png" and file.parent == listing.parent}
    outdated: set[str] = set()
    with suppress(OSError, ValueError, TypeError):
        outdated = set(json.loads(listing.read_bytes())) - drawn
    for file in listing.parent.glob("*.png"):
        if file.name in outdated:
            file.unlink(missing_ok=True)
    storage.write_json(listing, sorted(drawn))
