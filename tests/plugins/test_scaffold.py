"""`robcaps plugin new` and `robcaps plugin check`, on packages that are not installed."""

import ast
import tomllib
from pathlib import Path

import pytest

import robcaps
from robcaps.plugin_kit.scaffold import COMMANDS
from robcaps_core.plugins.registry import registry
from tests.cli.commands import robcaps_

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def here(afresh, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def new(name, kind="metric", *more):
    return robcaps_("plugin new --kind", kind, *more, "--", name)


@pytest.mark.parametrize("name", ["class", "3d-net", "42", "None", "a_b-c", "torch", "metric", "figure", "x" * 40])
def test_an_awkward_name_makes_a_working_package(name):
    assert new(name).exit_code == 0
    outcome = robcaps_("plugin check", name.lower())
    assert outcome.exit_code == 0, outcome.output
    assert registry().create("metric", name).measure


@pytest.mark.parametrize("name", ["", "a b", "../up", "a/b", "-a", "a--b", "a.b", "naïve", 'a"', "$x", "a\n", "x" * 41])
def test_an_impossible_name_is_refused(name):
    outcome = new(name)
    assert (outcome.exit_code, list(Path().iterdir())) == (2, [])
    assert "cannot name a plugin" in outcome.stderr


def test_a_name_that_is_taken_is_refused():
    assert "exists already, in robcaps_attack_gradient" in new("PGD", "attack").stderr
    assert list(Path().iterdir()) == []
    assert new("pgd", "metric").exit_code == 0
    robcaps_("plugin check pgd")
    assert "robcaps_pgd_metric, which is installed" in new("pgd-metric").stderr


def test_nothing_is_overwritten():
    Path("full").mkdir()
    Path("full/README.md").write_text("mine")
    Path("file").write_text("mine")
    Path("link").symlink_to("nowhere")
    for arguments in (["full"], ["file"], ["link"], ["other", "metric", "--out", "full"]):
        assert "nothing is overwritten" in new(*arguments).stderr
    assert new("other", "metric", "--out", "file/inside").exit_code == 2
    assert sorted(map(str, Path().rglob("*"))) == ["file", "full", "full/README.md", "link"]
    assert Path("full/README.md").read_text() == Path("file").read_text() == "mine"
    Path("empty").mkdir()
    assert new("empty").exit_code == 0


@pytest.mark.parametrize("source", [*COMMANDS, "em-routing", "peer-bridge"])
def test_a_package_states_its_api_and_uses_only_public_names(source):
    if source in COMMANDS:
        new("mine", source)
    folder = Path("mine") if source in COMMANDS else EXAMPLES / source
    project = tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]
    (module,) = project["entry-points"]["robcaps"].values()
    assert project["dependencies"] == []
    assert f"ROBCAPS_API = {robcaps.API_VERSION}\n" in (folder / "src" / module / "__init__.py").read_text("utf-8")
    for node in (node for file in folder.rglob("*.py") for node in ast.walk(ast.parse(file.read_text("utf-8")))):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "robcaps":
            assert node.attr in robcaps.__all__
        if isinstance(node, ast.ImportFrom) and node.module.startswith("robcaps"):
            assert node.module.startswith((module, "robcaps.testing", "robcaps_capsules."))


def test_an_attack_takes_under_30_lines():
    new("mine", "attack")
    assert len(Path("mine/src/robcaps_mine_attack/attack.py").read_text().splitlines()) < 30


def test_a_failed_check_names_the_fix(monkeypatch):
    new("mine", "attack")
    source = Path("mine/src/robcaps_mine_attack/attack.py")
    source.write_text(source.read_text().replace("moved, budgets)", "moved, 2 * budgets)"))
    monkeypatch.chdir("mine")
    outcome = robcaps_("plugin check --set steps=2")
    assert outcome.exit_code == 1
    assert "ok      declares its options" in outcome.stdout
    assert "FAILED  returns what it reports (linf, 8, 2)" in outcome.stdout
    assert "self.threat.project" in outcome.stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "no plugin to check"),
        ("pgdd", 2, "Did you mean 'pgd'"),
        ("bare", 2, "no pyproject.toml"),
        ("garbled", 2, "cannot be read"),
        ("absent", 1, "No module named 'absent_module'"),
        ("pgd --set steps", 2, "option=value"),
        ("pgd --set step=1", 2, "Did you mean 'steps'"),
    ],
)
def test_what_cannot_be_checked_is_explained(line, status, message):
    for folder, text in (("garbled", "["), ("absent", "project.entry-points.robcaps.a = 'absent_module'")):
        Path(folder).mkdir()
        Path(folder, "pyproject.toml").write_text(text)
    Path("bare").mkdir()
    outcome = robcaps_(f"plugin check {line}")
    assert (outcome.exit_code, message in outcome.stderr) == (status, True), outcome.output
