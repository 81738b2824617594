"""The page and its files, from a study whose every name is awkward."""

import html
import json
import os
import re
import shutil
import subprocess
import warnings
from dataclasses import replace
from pathlib import Path

import matplotlib
import pytest
from markdown_it import MarkdownIt
from matplotlib.text import Text
from PIL import Image

import robcaps
from robcaps.cli.reporting import write_report
from robcaps_core import Compendium
from robcaps_core.evaluation.compendium import Cell, Table
from robcaps_figures.grids import example_grid
from robcaps_figures.style import styled
from robcaps_page.latex import escaped
from robcaps_page.outline import outline
from robcaps_page.parts import Pictures
from tests.reports.made import made
from tests.reports.pages import Parsed, cell, page_in, rows_of

NAMES = ["<script>", "=1+1", "a_b&c", "[red]", "$x^$", "_a|b*c*", "\\input{x}%#~", '"><img src=x>', "@SUM(1)", "../up"]
FOREIGN = ["L∞ ε ± × 20° † é ő ß", "猫 Кошка 😀 ǫ \ue000", "a\x1b[31m\nb\udc80\u202e", "long " * 300, "w" * 200]


@pytest.fixture(scope="module")
def compendium():
    cells = [
        cell(
            made([0.1] * 4 * number + [0.2] * (60 - 4 * number), name, classes=NAMES[:3], flags=[f"{name}: {name}"]),
            NAMES[0],
        )
        for number, name in enumerate(NAMES + FOREIGN)
    ]
    stored = robcaps.load_transfer(Path(__file__).parents[1] / "stored/format-1/transfer.json")
    (source,) = stored.sources.values()
    renamed = dict(zip(NAMES[3:5], stored.clean.values(), strict=True))
    matrix = replace(stored, clean=renamed, sources={NAMES[4]: source}, skipped={NAMES[3]: NAMES[0]})
    cells += [
        Cell("猫", {"attack": NAMES[4], "test": NAMES[2]}, 0, outcome=matrix),
        Cell("", {}, 0, "failed", NAMES[0]),
    ]
    tables = [
        Table("Names", "1. " + " ".join(NAMES), ["Name", "Number"], [[name, "-1.5"] for name in NAMES]),
        Table(FOREIGN[1], FOREIGN[0], FOREIGN[:2], [[name, name] for name in FOREIGN]),
        *(Table(title, "", [], []) for title in ("", "con", "all", "../../up", "Names")),
    ]
    return Compendium(f"</title>{NAMES[0]} {FOREIGN[1]}", cells, tables, NAMES)


@pytest.fixture(scope="module")
def folder(compendium, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "out"
    # A glyph that is missing from the font is a warning.
    with warnings.catch_warnings(action="error", category=UserWarning), matplotlib.rc_context({"text.usetex": True}):
        written = write_report(compendium, folder)
    assert written[0] == folder / "report.html"
    assert sorted(written) == sorted(path for path in folder.parent.rglob("[!.]*") if path.is_file())
    return folder


def test_the_page_keeps_names_as_text_and_needs_no_other_file(folder):
    page = page_in(folder)
    assert set(NAMES) < set(page.texts)
    assert not {tag for tag, _ in page.tags} & {"script", "iframe", "object", "embed", "base", "form"}
    assert not [name for _, attributes in page.tags for name in attributes if name.startswith("on")]
    assert {source[:22] for source in page.values("src")} == {"data:image/png;base64,"}
    assert not re.search(r"url\(|@import|\x1b|\u202e", page.text)
    targets = {f"#{name}" for name in page.values("id")} | {"data:,"}
    assert [link for link in page.values("href") if link not in targets and not (folder / link).is_file()] == []
    assert {"clean", "adversarial", "difference"} < set(page.values("alt"))


def test_file_names_are_plain_and_every_format_is_there(folder):
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,99}\.\w+", path.name) for path in folder.glob("*/*"))
    assert not (folder / "tables/con.csv").exists()
    pictures = list(folder.glob("figures/*.png"))
    assert len(pictures) == 4
    for picture in pictures:
        assert Image.open(picture).convert("L").getextrema()[0] < 50
        assert picture.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


def test_csv_holds_no_formula_and_numbers_stay_numbers(folder):
    rows = rows_of(folder / "tables/names.csv")
    assert [row["Name"].removeprefix("'") for row in rows] == NAMES
    assert {row["Number"] for row in rows} == {"-1.5"}
    for table in folder.glob("tables/*.csv"):
        assert not [text for row in rows_of(table) for text in (*row, *row.values()) if text.startswith(("=", "@"))]
    exact = [row for row in rows_of(folder / "tables/all-accuracy.csv") if row["eps"] == "0.1"]
    assert [float(row["accuracy"]) for row in exact] == [(60 - 4 * number) / 60 for number in range(15)]


def test_markdown_renders_names_as_they_are(folder):
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    rendered = Parsed(markdown.render((folder / "tables/names.md").read_text("utf-8")))
    assert {tag for tag, _ in rendered.tags} == {"h3", "table", "thead", "tbody", "tr", "th", "td", "p"}
    assert {*NAMES, "1. " + " ".join(NAMES)} < set(rendered.texts)


def test_figures_hold_names_as_text(compendium):
    curves = next(part for _, part in outline(compendium).parts() if isinstance(part, Pictures)).pictures[0]
    with styled():
        legend = curves.draw().legends[0].get_texts()
        grid = example_grid(compendium.cells[-3].outcome, NAMES[4]).findobj(Text)
    assert [text.get_text().strip() for text in legend[: len(NAMES)]] == NAMES
    assert {*NAMES[:3], NAMES[4]} < {text.get_text() for text in grid}
    assert not any(text.get_parse_math() for text in (*legend, *grid))


def test_latex_is_ascii_with_nothing_left_active(folder):
    assert all(table.read_bytes().isascii() for table in folder.glob("tables/*.tex"))
    assert escaped("a_b&c [x] --é±∞ Кошка 猫") == r"a\_b\&c {[}x{]} -{}-\'{e}$\pm$$\infty$ Koshka Mao"
    assert "\\input" not in (folder / "tables/names.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(folder, tmp_path):
    tables = shutil.copytree(folder / "tables", tmp_path / "tables")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tables, capture_output=True, text=True, errors="replace", timeout=120)
    assert done.returncode == 0, done.stdout[-1500:]
    assert "Missing character" not in (tables / "all.log").read_text(errors="replace")
    assert "Overfull \\vbox" not in done.stdout


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_every_image_fetches_nothing_and_fits_a_phone(folder, tmp_path):
    measure = """
    const frame = this.contentWindow, page = frame.document;
    page.querySelectorAll('details').forEach(details => details.open = true);
    document.body.textContent = JSON.stringify({
        overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        images: page.images.length, broken: [...page.images].filter(image => !image.naturalWidth).length,
        fetched: frame.performance.getEntriesByType('resource').length, scripts: page.scripts.length})"""
    # Without its policy, which would hide any attempt to fetch.
    page = re.sub(r'<meta http-equiv="Content-Security-Policy".*', "", (folder / "report.html").read_text("utf-8"))
    frame = f'<meta charset="utf-8"><iframe width="360" onload="{measure}" srcdoc="{html.escape(page)}"></iframe>'
    (tmp_path / "phone.html").write_text(frame, "utf-8")
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    command = ["chromium", "--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", (tmp_path / "phone.html").as_uri()]
    seen = json.loads(Parsed(subprocess.run(command, capture_output=True, text=True, timeout=120).stdout).text)
    images = len(page_in(folder).values("src"))
    assert seen == {"overflow": 0, "images": images, "broken": 0, "fetched": 0, "scripts": 0}


def test_an_interrupted_report_leaves_no_stale_file_after_the_next(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("robcaps_page.latex.document", interrupt)
        with pytest.raises(KeyboardInterrupt):
            write_report(Compendium("", [], [Table("Old", "", ["a"], [])]), tmp_path)
    assert (tmp_path / "tables/old.csv").exists()
    write_report(Compendium("", []), tmp_path)
    assert [path.name for path in tmp_path.glob("tables/*")] == ["all.tex"]


def test_a_report_replaces_its_own_files_and_no_others(tmp_path):
    def table(title):
        return Compendium("Empty", [], [Table(title, "", ["a"], [["1"]])])

    write_report(table("Old"), tmp_path / "out")
    mine = [tmp_path / "out/tables/new.tex", tmp_path / "outside.csv", tmp_path / "out/results.json"]
    for path in mine:
        path.write_text("kept")
    listing = tmp_path / "out/.report-files.json"
    listing.write_text(json.dumps([*json.loads(listing.read_text()), "../outside.csv", "results.json"]))
    write_report(table("New"), tmp_path / "out")
    assert {path.stem for path in tmp_path.glob("out/tables/*")} == {"all", "new", "new-2"}
    assert [path.read_text() for path in mine] == ["kept"] * 3
    assert "There are no results yet" in page_in(tmp_path / "out").text
