"""Every Python block, study file and `robcaps` command of the manual is run, or else checked. The ids say which."""

import re

import click
import pytest
from click.testing import CliRunner

import robcaps
from robcaps.cli.main import main
from tests.manual.checking import check_command, check_python, check_toml
from tests.manual.pages import FENCED, PAGES, ROOT, examples, name, new_script, run_first_example
from tests.toys import digits, trained_cnn

EXAMPLES = {page: list(examples(page)) for page in PAGES}
CHECKED = [each for found in EXAMPLES.values() for each in found if each.needs or each.language == "toml"]
RUN = {page: [each for each in found if each not in CHECKED] for page, found in EXAMPLES.items()}

# These speak of the reader's own `model`, `images` and `labels`.
_WITH_A_MODEL = ("README.md", "docs/moving.md")


def run_page(page, folder, monkeypatch):
    """Its examples in order, as one script in one folder."""
    script = new_script(monkeypatch)
    if name(page) in _WITH_A_MODEL:
        script.model, (script.images, script.labels) = trained_cnn(), (part[::100] for part in digits())
    for example in EXAMPLES[page]:
        if example.file:
            (folder / example.file).write_text(example.text, "utf-8")
        if example in CHECKED:
            continue
        if example.language == "python":
            for peer in re.findall(r"^import (torchattacks|foolbox)", example.text, re.M):
                pytest.importorskip(peer)
            example.execute(script)
        else:
            ran = CliRunner().invoke(main, example.arguments, catch_exceptions=False)
            assert ran.exit_code == 0, f"{example}: {example.text}\n{ran.output}"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if RUN[page]],
    ids=lambda page: f"{name(page)}:{','.join(str(each.line) for each in RUN[page])}",
)
def test_runs(page, miniature, readers_folder, monkeypatch):
    run_page(page, readers_folder, monkeypatch)


@pytest.mark.parametrize("example", CHECKED, ids=lambda each: f"{each} needs {each.needs or 'a command to run it'}")
def test_is_valid(example):
    if example.language == "sh":
        check_command(example.arguments)
    else:
        {"python": check_python, "toml": check_toml}[example.language](example.text)


@pytest.mark.parametrize(
    "line",
    [
        "run --model lenet --dataset cifar10 --atack pgd",
        "run --model le-net --dataset cifar10",
        "run --model lenet --dataset cifar11",
        "run --model lenet --dataset cifar10 --attack pgd --set step=3",
        "run --model lenet --dataset cifar10 --attack pgd --eps 8:255",
        "train --model lenet --dataset cifar10 --defence pgd-at --set defence.budget=0.1",
        "train --model lenet --dataset cifar10 --set epoch=1",
        "study robcaps --scale huge --out full",
    ],
)
def test_a_wrong_command_would_be_caught(line):
    with pytest.raises((robcaps.RobcapsError, click.UsageError)):
        check_command(line.split())


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_no_command_is_missed(page):
    shell = "".join(block[2] for block in FENCED.finditer(page.read_text("utf-8")) if block[1] in ("sh", ""))
    assert len(re.findall(rf"\brobcaps (?:{'|'.join(main.commands)}|--version)\b", shell)) == sum(
        example.language == "sh" for example in EXAMPLES[page]
    )


def test_the_first_python_example_gives_sound_figures_at_full_size(monkeypatch):
    result = run_first_example("docs/getting-started.md", monkeypatch).result
    assert result.clean_accuracy > 0.95
    assert result.points[0].robust_accuracy > result.points[1].robust_accuracy


def test_the_plugin_page_shows_what_plugin_new_writes(tmp_path):
    CliRunner().invoke(main, ["plugin", "new", "shrinking", "--kind", "attack", "--out", str(tmp_path)])
    written = (tmp_path / "src/robcaps_shrinking_attack/attack.py").read_text("utf-8")
    shown = next(example.text for example in EXAMPLES[ROOT / "docs/plugins.md"] if example.language == "python")
    assert shown.partition("def run")[2].partition("\n")[2] in written
