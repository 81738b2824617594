"""How the command behaves in a terminal, in a pipe and under the shell's completion."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from robcaps.cli.main import main
from robcaps_core.plugins.registry import registry
from tests.cli.commands import robcaps_

ROOT = Path(__file__).parents[2]
COLOUR = re.compile(r"\x1b\[(?:\d+;)*[39]\d[;m]")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def command(line):
    return [sys.executable, "-m", "robcaps", *line.split()]


def on_a_terminal(line):
    ours, theirs = pytest.importorskip("pty").openpty()
    subprocess.run(command(line), stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, timeout=120)
    try:
        return os.read(ours, 2**16).decode()
    finally:
        os.close(ours)
        os.close(theirs)


def into_a_closed_pipe(line, **streams):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        return subprocess.run(command(line), stdout=closed, **{"stderr": closed} | streams, text=True, timeout=300)


def offers(line):
    *words, incomplete = line.split(" ")
    return ShellComplete(main, {}, "robcaps", "_ROBCAPS_COMPLETE").get_completions(words, incomplete)


def test_the_version_is_the_distributions():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert robcaps_("--version").stdout == f"robcaps, version {version}\n"


def test_every_package_is_marked_as_typed():
    patterns = ("robcaps_core", "cli/*", "plugins/*/*", "examples/*")
    packages = [file.parent for pattern in patterns for file in ROOT.glob(f"{pattern}/src/*/__init__.py")]
    assert len(packages) > 30
    assert [package.name for package in packages if not (package / "py.typed").exists()] == []


def test_no_color_takes_the_colour_from_a_terminal(monkeypatch):
    assert COLOUR.search(on_a_terminal("list nothing"))
    monkeypatch.setenv("NO_COLOR", "1")
    shown = on_a_terminal("list nothing")
    assert "Unknown kind" in shown
    assert not COLOUR.search(shown)


@pytest.mark.parametrize("line", ["list", "info pgd-at"])
def test_a_pipe_gets_whole_rows_and_no_escape_codes(line, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    text, entries = robcaps_(line).stdout, json.loads(robcaps_(f"{line} --json").stdout)
    assert "\x1b" not in text
    assert not re.search(r" $", text, re.M)
    rows = entries if line == "list" else entries[0]["options"]
    assert len(rows) > 5
    for row in rows:
        assert re.search(rf"^{re.escape(row['name'])} .*{re.escape(row.get('summary') or row['help'])}", text, re.M)


def test_info_gives_defaults_as_set_takes_them_and_ranges():
    text = robcaps_("info weather-augment").stdout
    assert re.search(r"^weathers +rain,snow,hail ", text, re.M)
    assert re.search(r"^coverage .* From 0 to 0.5\.$", text, re.M)


@pytest.mark.parametrize("line", ["list", "list --json", "--help"])
def test_a_closed_pipe_prints_nothing(line):
    assert into_a_closed_pipe(line, stderr=subprocess.PIPE).stderr == ""


def test_a_closed_pipe_loses_no_result(tmp_path):
    ended = into_a_closed_pipe(f"run --model lenet --set train.epochs=0.02 --samples 4 --out {tmp_path}")
    assert ended.returncode == 0
    assert json.loads((tmp_path / "results.json").read_text("utf-8"))[0]["samples"] == 4


def test_a_note_on_the_data_is_said_once():
    line = "run --model lenet --set train.epochs=0.02 --dataset affmnist-5k --samples 4 --attack fgsm --attack bim"
    notes = re.findall(r"^Data: .*", robcaps_(f"{line} --eps 0.1").stdout, re.M)
    assert len(notes) == len(set(notes)) > 0


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("run --model ", "model"),
        ("train --model ", "model"),
        ("transfer --model lenet --attack ", "attack"),
        ("export --dataset ", "dataset"),
        ("run --defence ", "defence"),
        ("run --routing ", "routing"),
        ("study ", "study"),
        ("plugin check ", None),
    ],
)
def test_completion_offers_every_name_of_a_kind(line, kind):
    assert {item.value for item in offers(line)} == {plugin.name for _, plugin in registry().declared(kind)} != set()


def test_completion_narrows_and_falls_back_on_files():
    assert [item.value for item in offers("run --attack vote-p")] == ["vote-pgd"]
    assert offers("run --attack ./") == []
    for line in ("run --dataset ./pho", "run --model net.p", "run --weights ", "study mine.t"):
        assert [item.type for item in offers(line)] == ["file"]


def test_completion_imports_no_torch(monkeypatch):
    asked = {"_ROBCAPS_COMPLETE": "bash_complete", "COMP_WORDS": "robcaps study the", "COMP_CWORD": "2"}
    for name, value in (asked | {"PYTHONPROFILEIMPORTTIME": "1"}).items():
        monkeypatch.setenv(name, value)
    ended = subprocess.run(command(""), capture_output=True, text=True, timeout=120)
    assert ended.stdout == "plain,thesis\n"
    assert re.search(r"\| +click$", ended.stderr, re.M)
    assert not re.search(r"\| +torch$", ended.stderr, re.M)


_PRESSING_TAB = {
    "bash": 'COMP_WORDS=(robcaps run --model deepcaps-6); COMP_CWORD=3; _robcaps_completion robcaps; echo "$COMPREPLY"',
    "zsh": "_describe() { print -l ${(P)3} }; words=(robcaps run --model deepcaps-6); CURRENT=4; _robcaps_completion",
    "fish": 'complete -C "robcaps run --model deepcaps-6"',
}


@pytest.mark.parametrize("shell", _PRESSING_TAB)
def test_the_manuals_line_sets_up_the_shell(shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    line = re.search(rf"`([^`]*={shell}_source[^`]*)`", (ROOT / "docs/usage.md").read_text("utf-8"))[1]
    start = "autoload -U compinit; compinit -u -D; " if shell == "zsh" else ""
    script = start + line.replace("\\|", "|") + "; " + _PRESSING_TAB[shell]
    assert "deepcaps-64" in subprocess.run([shell, "-c", script], capture_output=True, text=True, timeout=120).stdout
