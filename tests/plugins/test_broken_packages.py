"""A package that is broken in any way is named, and breaks nothing else."""

import json
import os
import subprocess
import sys

import pytest

import robcaps
from robcaps.plugin_kit import health
from robcaps_core.plugins.registry import registry
from tests.cli.commands import in_one_line, robcaps_
from tests.toys import linear_problem


def declaring(kind, name, target, top=""):
    hook = f"def robcaps_register(register):\n    register(robcaps.Plugin({kind!r}, {name!r}, 'A toy.', {target!r}))"
    return f"import robcaps\n{top}\n@robcaps.hookimpl\n{hook}\n"


GOOD = declaring("attack", "mine", "builtins:dict")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import absent_module", "No module named 'absent_module'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit('needs a licence')", "SystemExit: needs a licence"),
        (GOOD + "    raise SystemExit(3)", "SystemExit: 3"),
        (GOOD + "    register('a name')", "must register a `robcaps.Plugin`"),
        (GOOD.replace("@robcaps.hookimpl", ""), "Put `@robcaps.hookimpl`"),
        (GOOD.replace("'attack'", "'atack'"), "Did you mean 'attack'"),
        (GOOD + "ROBCAPS_API = 2", "targets plugin API 2, and this robcaps has API 1"),
        (GOOD + "ROBCAPS_API = 0", "targets plugin API 0"),
        (declaring("metric", "robust-accuracy", "builtins:dict"), "also comes from robcaps_core"),
    ],
)
def test_a_broken_declaration_is_listed_and_explains_its_missing_name(install, source, reason):
    install("outside", source)
    listed = robcaps_("list attacks --json")
    assert listed.exit_code == 0
    assert {entry["name"] for entry in json.loads(listed.stdout)} & {"pgd", "mine"} == {"pgd"}
    for said in (listed.stderr, robcaps_("info mine").stderr, robcaps_("run --model lenet --attack mine").stderr):
        assert "package outside" in said
        assert reason in said
    model, images, labels = linear_problem(4)
    assert robcaps.evaluate(model, (images, labels), "fgsm", eps=0.1).points[0].robust_accuracy == 0


@pytest.mark.parametrize("top", ["", "ROBCAPS_API = 1", "ROBCAPS_API = (1, 2)", "print('hello')"])
def test_a_package_for_this_version_or_for_none_works(install, top):
    install("outside", declaring("attack", "mine", "builtins:dict", top))
    assert registry().find("attack", "mine").load() is dict
    assert registry().broken == {}


def test_a_package_may_use_the_decorator(install):
    install("outside", "import robcaps\nprint('hello')\n@robcaps.register('metric')\ndef mine(records): return 1.0")
    assert {"name": "mine", "kind": "metric", "summary": "", "package": "outside"} in json.loads(
        robcaps_("list metrics --json").stdout
    )


def test_a_clash_names_both_packages(install):
    install("outside_one", declaring("attack", "pgd", "builtins:dict"))
    for line in ("list", "info pgd", "run --model lenet --attack pgd"):
        said = robcaps_(line).stderr
        assert "both outside_one and robcaps_attack_gradient" in said
        assert "pip uninstall outside-one" in said
    assert registry().find("attack", "bim")


def test_targets_that_cannot_be_imported_are_listed_without_importing_them_here(install, tmp_path):
    faults = {"missing": "import absent_module", "exits": "raise SystemExit(0)", "dies": "import os; os._exit(7)"}
    for name, text in (faults | {"sound": "print('hello', end=''); Target = dict"}).items():
        site = install(f"outside_{name}", declaring("attack", name, f"{name}_code:Target"), **{f"{name}_code": text})
    command = [sys.executable, "-X", "importtime", "-m", "robcaps", "list", "--json"]
    finished = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": site}, capture_output=True, text=True, check=True
    )
    broken = {entry["name"]: entry["broken"] for entry in json.loads(finished.stdout) if "broken" in entry}
    assert broken.keys() == faults.keys()
    assert "absent_module" in broken["missing"]
    assert "status 7" in broken["dies"]
    assert broken["exits"] in finished.stderr
    assert not {row.rpartition("|")[2].strip() for row in finished.stderr.splitlines()} & {"torch", "sound_code"}
    assert "exits BROKEN, in outside_exits" in in_one_line(robcaps_("list attacks").stdout)
    assert "absent_module" in robcaps_("info missing").stderr


def test_a_pass_is_remembered_until_the_package_changes(install, tmp_path, monkeypatch):
    site = install("outside", declaring("attack", "mine", "outside:Target", "Target = dict"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    assert health.problems(registry().declared()) == {}
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", None)
        assert health.problems(registry().declared()) == {}
    (site / "outside.py").write_text(declaring("attack", "mine", "outside:Target"))
    assert health.problems(registry().declared()).keys() == {("attack", "mine")}


def test_a_target_that_never_finishes_is_given_up(install, monkeypatch):
    install("outside", declaring("attack", "mine", "stuck:Target"), stuck="import time; time.sleep(600)")
    monkeypatch.setattr(health, "MOST_SECONDS", 1)
    assert "took over 1 s" in health.problems(registry().declared())["attack", "mine"]


def test_broken_plugins_that_nobody_asked_for_do_not_break_a_run(install, tmp_path):
    for kind, text in (("metric", "raise SystemExit('no')"), ("report", "1 / 0"), ("objective", "import absent")):
        install(f"outside_{kind}", declaring(kind, f"my-{kind}", f"{kind}_code:Target"), **{f"{kind}_code": text})
    for package in ("twin_one", "twin_two"):
        install(package, declaring("metric", "twin", "builtins:dict"))
    line = "run --model lenet --attack fgsm --eps 0.1,0.2 --samples 4 --json --set train.epochs=0.05 --out"
    outcome = robcaps_(line, tmp_path / "out")
    assert outcome.exit_code == 0, outcome.output
    assert len(json.loads(outcome.stdout)[0]["points"][0]["metrics"]) == 3
    assert list((tmp_path / "out").glob("*.png"))
    for note in ("without the metric 'my-metric'", "ZeroDivisionError", "both twin_one and twin_two"):
        assert outcome.stderr.count(note) == 1
    with pytest.raises(robcaps.PluginError, match="'my-objective' cannot be imported"):
        robcaps.attack(*linear_problem(2), "pgd", eps=0.1, objective="my-objective")


def test_studies_are_listed_and_described():
    assert {entry["name"] for entry in json.loads(robcaps_("list studies --json").stdout)} >= {"robcaps", "thesis"}
    assert "smoke" in robcaps_("info study thesis").stdout


def test_a_metric_or_report_that_fails_at_its_work_loses_no_result(install, tmp_path):
    for kind, method in (("metric", "measure"), ("report", "of_results")):
        code = f"import robcaps\nclass Target(robcaps.{kind.title()}):\n    def {method}(self, *given): 1 / 0"
        install(f"outside_{kind}", declaring(kind, "a-toy", f"{kind}_code:Target"), **{f"{kind}_code": code})
    line = "run --model lenet --attack fgsm --eps 0.1,0.2 --samples 4 --set train.epochs=0.05 --out"
    outcome = robcaps_(line, tmp_path / "out")
    assert (outcome.exit_code, outcome.stderr.count("ZeroDivisionError")) == (0, 2)
    (result,) = robcaps.load_results(tmp_path / "out/results.json")
    assert [point.metrics["a-toy"]["value"] for point in result.points] == [None, None]


def test_an_unknown_data_set_may_be_a_broken_packages(install):
    install("outside", "import absent_module")
    assert "absent_module" in robcaps_("run --model lenet --dataset mine").stderr
