"""Writing the page and its files."""

from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from robcaps_core import Compendium, Report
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

_ALL_TABLES = "tables/all"


class Drawn(NamedTuple):
    stem: str
    source: str  # the PNG, inline
    inches: float


class Page(Report):
    def of_compendium(self, compendium: Compendium, folder: Path) -> list[Path]:
        page = outline(compendium)
        raw = {f"{_ALL_TABLES}-{name}": lines for name, lines in raw_tables(compendium.cells, page.contests).items()}
        files = Files(folder, reserved=[_ALL_TABLES, *raw])
        for stem, lines in raw.items():
            files.write(f"{stem}.csv", as_csv(lines))
        tables, drawn = _write_tables(page, files), _write_figures(page, files)
        shown = [item for _, part in page.parts() if isinstance(part, Galleries) for item in part.galleries]
        fitting = examples_that_fit(shown)
        html = _template().render(
            page=page,
            tables=tables,
            drawn=drawn,
            raw=list(raw),
            thumbnails=lambda gallery: thumbnails(gallery, fitting),
            usual_width=WIDTH,
            version=core_version(),
        )
        files.write("report.html", html)
        files.remove_stale()
        return files.written


def _write_tables(page: Outline, files: Files) -> dict[Sheet, str]:
    stems = {}
    for section, sheet in page.parts():
        if isinstance(sheet, Sheet):
            stems[sheet] = stem = files.stem("tables", _qualified(page, section, sheet.title))
            files.write(f"{stem}.csv", as_csv(sheet.entries()))
            files.write(f"{stem}.md", as_markdown(sheet))
            files.write(f"{stem}.tex", latex.as_latex(sheet, Path(stem).name))
    files.write(f"{_ALL_TABLES}.tex", latex.document(page.title, [Path(stem).name for stem in stems.values()]))
    return stems


def _write_figures(page: Outline, files: Files) -> dict[Picture, Drawn]:
    titles: dict[Picture, str] = {}
    for section, part in page.parts():
        if isinstance(part, Pictures):
            titles |= {item: _qualified(page, section, f"{part.title[:40]} {item.title}") for item in part.pictures}
        elif isinstance(part, Galleries):
            pictures = (gallery.picture for gallery in part.galleries if gallery.picture)
            titles |= {item: _qualified(page, section, item.title) for item in pictures}
    drawn = {}
    with styled(), listener().task("Drawing figures", len(titles)) as advance:
        for picture, title in titles.items():
            stem, figure = files.stem("figures", title), picture.draw()
            png = save(figure, files.path(f"{stem}.png")).read_bytes()
            save(figure, files.path(f"{stem}.pdf"))
            drawn[picture] = Drawn(stem, inline(png), figure.get_figwidth())
            advance(1)
    return drawn


def _qualified(page: Outline, section: Section, title: str) -> str:
    """With its block's name, where there are several."""
    is_clear = len(page.contests) == 1 or section.anchor or title.strip().startswith(section.title)
    return title if is_clear else f"{section.title[:30]} {title}"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: one_line(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    environment.filters["kind"] = lambda part: type(part).__name__
    return environment.get_template("page.html")
