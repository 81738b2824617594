"""A plugin of each kind is scaffolded, installed by pip beside the examples, tested, and used from `robcaps run`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from robcaps.plugin_kit.scaffold import COMMANDS
from tests.cli.commands import robcaps_

pytest.importorskip("hatchling")

EXAMPLES = Path(__file__).parents[2] / "examples"
PACKAGES = [*(f"my-{kind}" for kind in COMMANDS), "em-routing", "peer-bridge"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("packages")


@pytest.fixture(scope="module")
def python(folder):
    """Installs every package into a folder of its own, and runs Python with it on the path."""

    def run(line, *more):
        environment = os.environ | {"PYTHONPATH": str(folder / "site")}
        command = [sys.executable, "-m", *line.split(), *more]
        finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout + finished.stderr
        return finished.stdout

    for kind in COMMANDS:
        assert robcaps_(f"plugin new my-{kind} --kind {kind} --out", folder / f"my-{kind}").exit_code == 0
    for name in PACKAGES[len(COMMANDS) :]:
        shutil.copytree(EXAMPLES / name, folder / name)
    offline = "--no-index --no-deps --no-build-isolation --disable-pip-version-check --target site"
    run(f"pip install {offline}", *(f"./{name}" for name in PACKAGES))
    return run


def test_their_own_tests_pass(python, folder):
    python("pytest -q -p no:cacheprovider --rootdir . --junitxml tests.xml", *PACKAGES)
    passed = [
        case.get("classname") for case in ElementTree.parse(folder / "tests.xml").iter("testcase") if not len(case)
    ]
    assert {name.partition(".")[0] for name in passed} >= set(PACKAGES) - {"peer-bridge"}
    pytest.importorskip("foolbox")
    pytest.importorskip("torchattacks")
    assert any(name.startswith("peer-bridge") for name in passed)


def test_one_run_uses_every_kind(python, folder):
    line = "robcaps run --model my-model --model efficient-capsnet --routing my-routing --dataset my-dataset"
    line += " --defence my-defence --no-baseline --attack my-attack --eps 0.05,0.2,0.5 --samples 24 --set steps=5"
    results = json.loads(python(f"{line} --set train.epochs=1 --json --out out"))
    assert [result["model"]["name"] for result in results] == ["my-model", "efficient-capsnet"]
    assert results[1]["model"]["routing"]["name"] == "my-routing"
    for result in results:
        names = (result["dataset"]["name"], result["defence"][0]["name"], result["attack"]["name"])
        assert names == ("my-dataset", "my-defence", "my-attack")
        accuracies = [point["robust_accuracy"] for point in result["points"]]
        assert result["clean_accuracy"] > 0.75
        assert accuracies[0] >= accuracies[1] >= accuracies[2] == 0
        assert all(point["metrics"]["my-metric"]["value"] <= point["robust_accuracy"] for point in result["points"])
    assert list((folder / "out").glob("*.png"))
