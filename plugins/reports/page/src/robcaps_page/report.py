"""Writing the page and its files."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from robcaps_core import Compendium, Report, storage
from robcaps_core.plugins.registry import core_version
from robcaps_core.progress import listener
from robcaps_figures.charts import WIDTH
from robcaps_figures.style import save, styled
from robcaps_figures.text import one_line
from robcaps_page import latex
from robcaps_page.files import Files
from robcaps_page.galleries import examples_that_fit, inline, thumbnails
from robcaps_page.outline import Outline, outline
from robcaps_page.parts import Galleries, Picture, Pictures, Section, Sheet
from robcaps_page.plain_tables import as_csv, as_markdown
from robcaps_page.raw_tables import raw_tables

_PAGE = "report.html"
_SIGNATURE = b"Written by robcaps"  # in the page's footer


class Drawn(NamedTuple):
    stem: str
    source: str  # the PNG, inline
    inches: float


class Page(Report):
    def of_compendium(self, compendium: Compendium, folder: Path) -> list[Path]:
        page = outline(compendium)
        with Files.alone_in(folder) as files:
            document = files.stem("tables", "all", ".tex")
            raw = {
                files.stem("tables", f"all {name}", ".csv"): lines
                for name, lines in raw_tables(compendium.cells, page.contests).items()
            }
            tables = {
                part: files.stem("tables", _qualified(page, section, part.title), ".csv", ".md", ".tex")
                for section, part in page.parts()
                if isinstance(part, Sheet)
            }
            figures = {picture: files.stem("figures", title, ".png", ".pdf") for picture, title in _pictures(page)}
            with files.replacing():
                for stem, lines in raw.items():
                    _write(folder / f"{stem}.csv", as_csv(lines))
                _write_tables(tables, folder)
                _write(folder / f"{document}.tex", latex.document(page.title, [Path(s).name for s in tables.values()]))
                html = _html(page, tables=tables, drawn=_draw(figures, folder), raw=list(raw))
                _keep_if_anothers(folder / _PAGE)
                _write(folder / _PAGE, html)
        return [folder / _PAGE, *files.paths]


def _keep_if_anothers(path: Path) -> None:
    if path.is_file() and _SIGNATURE not in path.read_bytes():
        listener().note(f"{path} was not written by robcaps. Kept it as {storage.set_aside(path)}")


def _pictures(page: Outline) -> list[tuple[Picture, str]]:
    """Each figure with its title, once: a study's own often repeats that of a block."""
    found: dict[Hashable, tuple[Picture, str]] = {}
    for section, part in page.parts():
        if isinstance(part, Pictures):
            heading, pictures = part.title[:40] * bool(section.anchor), part.pictures
        elif isinstance(part, Galleries):
            heading, pictures = "", [gallery.picture for gallery in part.galleries if gallery.picture]
        else:
            continue
        for picture in pictures:
            found.setdefault(picture.key, (picture, _qualified(page, section, f"{heading} {picture.title}")))
    return list(found.values())


def _qualified(page: Outline, section: Section, title: str) -> str:
    """With its block's name, where there are several."""
    is_clear = len(page.contests) == 1 or section.anchor or title.strip().lower().startswith(section.title.lower())
    return title if is_clear else f"{section.title[:30]} {title}"


def _write_tables(stems: Mapping[Sheet, str], folder: Path) -> None:
    for sheet, stem in stems.items():
        _write(folder / f"{stem}.csv", as_csv(sheet.entries()))
        _write(folder / f"{stem}.md", as_markdown(sheet))
        _write(folder / f"{stem}.tex", latex.as_latex(sheet, Path(stem).name))


def _draw(stems: Mapping[Picture, str], folder: Path) -> dict[Hashable, Drawn]:
    drawn = {}
    with styled(), listener().task("Drawing figures", len(stems)) as advance:
        for picture, stem in stems.items():
            figure = picture.draw()
            png = save(figure, folder / f"{stem}.png").read_bytes()
            save(figure, folder / f"{stem}.pdf")
            drawn[picture.key] = Drawn(stem, inline(png), figure.get_figwidth())
            advance(1)
    return drawn


def _html(page: Outline, **files: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("robcaps_page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    environment.filters["kind"] = lambda part: type(part).__name__
    fit = examples_that_fit(
        [item for _, part in page.parts() if isinstance(part, Galleries) for item in part.galleries]
    )
    return environment.get_template("page.html").render(
        page=page,
        thumbnails=lambda gallery: thumbnails(gallery, fit),
        usual_width=WIDTH,
        version=core_version(),
        **files,
    )


def _write(path: Path, text: str) -> None:
    with storage.atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")
