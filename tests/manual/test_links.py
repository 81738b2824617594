"""Whatever the manual names exists, and its reference is that of today's source."""

import re
import runpy
from collections import Counter

import pytest

import robcaps
from tests.manual.pages import FENCED, PAGES, ROOT, name

READMES = [
    path for pattern in ("cli/*", "plugins/*/*", "examples", "examples/*") for path in ROOT.glob(f"{pattern}/README.md")
]


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.M):
        anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page.resolve(), anchor


@pytest.mark.parametrize("page", [*PAGES, *sorted(READMES)], ids=name)
def test_links_and_anchors_lead_somewhere(page):
    broken = [
        f"{path.name}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in PAGES[1:]} - {path for path, _ in links(PAGES[0])} == set()


def test_every_picture_is_shown():
    shown = {path for page in PAGES for path, _ in links(page)}
    assert {picture.resolve() for picture in ROOT.glob("docs/images/*")} - shown == set()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_scripts_and_benchmarks_exist(page):
    text = page.read_text("utf-8")
    files = re.findall(r"(?<![\w/])(?:scripts|benchmarks|tests)/[\w/]+\.\w+", text)
    files += [f"benchmarks/{module}.py" for module in re.findall(r"-m benchmarks\.(\w+)", text)]
    assert [file for file in files if not (ROOT / file).exists()] == []


def test_the_architecture_names_real_files():
    sources = (ROOT / "robcaps_core/src/robcaps_core", ROOT / "cli/robcaps/src/robcaps", ROOT)
    files = re.findall(r"`([\w/]+(?:\.py|/))`", prose(ROOT / "docs/architecture.md"))
    assert "evaluation/trial.py" in files
    missing = [file for file in files if not any((source / file).exists() for source in sources)]
    assert missing == ["plugins/KIND/NAME/"]


def test_the_reference_is_up_to_date():
    pages = runpy.run_path(str(ROOT / "scripts/write_reference.py"))["pages"]()
    written = {page.name: page.read_text("utf-8") for page in ROOT.glob("docs/reference/*")}
    stale = [page for page in pages | written if pages.get(page) != written.get(page)]
    assert not stale, "Run `python scripts/write_reference.py`."
    assert [public for public in robcaps.__all__ if f"`{public}`" not in pages["python.md"]] == []
