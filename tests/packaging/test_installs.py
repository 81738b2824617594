"""Each way of installing gives a robcaps that runs the main job from outside the checkout.

Only robcaps is installed afresh. Its dependencies are lent from the current environment, so no network is needed.
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

pytest.importorskip("hatchling")

ROOT = Path(__file__).parents[2]
BRIEF_JOB = "run --model deepcaps --attack vote-pgd --steps 2 --samples 4 --eps 0.3 --json --set train.epochs=0.01"
BRIEF_JOB += " --set train.batch_size=8 --set train.validation=0"
SLIM_JOB = """
import importlib.util, robcaps_core as core
assert not importlib.util.find_spec("robcaps") and not importlib.util.find_spec("robcaps_shallowcaps")
model = core.load_model("deepcaps", "mnist-5k", recipe=core.Choice("quick", epochs=0.01, batch_size=8, validation=0))
print(core.evaluate(model, "mnist-5k", "vote-pgd", eps=0.3, steps=2, samples=4).attack["name"])
"""


def python(*arguments, **keywords):
    finished = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **keywords)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.fixture
def install(tmp_path):
    """Installs requirements, and returns a function that runs Python with only those and our dependencies."""
    dependencies = tmp_path / "dependencies"
    dependencies.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "robcaps" not in entry.name:
            (dependencies / entry.name).symlink_to(entry)

    def installed(*requirements):
        site = tmp_path / "site"
        python(
            "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, *requirements
        )
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (site, dependencies)))}
        return lambda *arguments: python("-S", *arguments, env=environment, cwd=tmp_path)

    return installed


def check_job(run, tmp_path):
    (result,) = json.loads(run(tmp_path / "site/bin/robcaps", *BRIEF_JOB.split()))
    assert (result["model"]["name"], result["attack"]["name"], result["samples"]) == ("deepcaps", "vote-pgd", 4)


def test_from_the_checkout(install, tmp_path):
    check_job(install(ROOT), tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_from_a_git_url(install, tmp_path):
    check_job(install(f"git+{ROOT.as_uri()}"), tmp_path)


def test_from_a_wheel_built_from_the_source_archive(install, tmp_path):
    python("-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", ROOT)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    sources = (source for pattern in ("*/src", "cli/*/src", "plugins/*/*/src") for source in ROOT.glob(pattern))
    expected = {file.relative_to(source).as_posix() for source in sources for file in source.rglob("*.py")}
    assert {name for name in names if name.endswith((".py", ".pyc"))} == expected
    assert "Requires-Dist: robcaps" not in metadata
    check_job(install(wheel), tmp_path)


def test_the_documented_slim_install(install):
    command = re.search(
        r"pip install (\./robcaps_core.*?)```", (ROOT / "docs/architecture.md").read_text("utf-8"), re.S
    )
    run = install(*(ROOT / folder for folder in command[1].replace("\\", " ").split()))
    assert run("-c", SLIM_JOB).strip() == "vote-pgd"
