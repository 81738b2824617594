import json
import os
import subprocess
import sys

import pytest
import torch

from robcaps.cli import diagnosis
from robcaps_core import Availability, Kernel, Plugin
from robcaps_core.plugins.registry import Registry, registry
from robcaps_core.storage import cache_dir
from tests.cli.commands import in_one_line, robcaps_
from tests.routing import layers

KERNEL_MODULES = [*layers.KERNEL_MODULES, "robcaps_attack_gradient.step_triton"]

# A third party's package: the real FM kernels, with a backward pass that is 1% too strong.
WRONG_PACKAGE = """
from robcaps_capsules.fusion import fused_by
from robcaps_core import Plugin, hookimpl
from robcaps_routing_fm import checks, pairwise, pairwise_triton
from robcaps_routing_fm.pairwise_triton import covers, forward

def backward(gradient, votes, wanted):
    return pairwise_triton.backward(gradient * 1.01, votes, wanted)

class Wrong(checks.PairwiseKernel):
    module = __name__
    plain = staticmethod(fused_by(__name__)(pairwise.pairwise_agreement.__wrapped__))

class Uncovered(checks.PairwiseKernel):
    def cases(self, dtype):
        yield [checks.normal(2, 1, 289, 2, dtype=dtype)]

@hookimpl
def robcaps_register(register):
    register(Plugin("kernel", "wrong", "", Wrong))
    register(Plugin("kernel", "uncovered", "", Uncovered))
"""


def install(folder, name, entry_points):
    described = folder / f"{name.replace('-', '_')}-1.0.dist-info"
    described.mkdir()
    (described / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (described / "entry_points.txt").write_text(entry_points)


@pytest.fixture
def plugins(monkeypatch):
    """An empty registry, which is the one that the doctor sees."""
    empty = Registry()
    monkeypatch.setattr(diagnosis, "registry", lambda: empty)
    return empty


def diagnosed(status=0):
    outcome = robcaps_("doctor --device cpu --json")
    assert outcome.exit_code == status, outcome.output
    return json.loads(outcome.stdout)


def sine_kernel(fused):
    class Sine(Kernel):
        def availability(self, device):
            return Availability(in_use=True, checkable=True)

        def cases(self, dtype):
            yield [torch.randn(5, 3).to(dtype).requires_grad_()]

        def fused(self, values):
            return fused(values)

        def plain(self, values):
            return values.sin()

    return Plugin("kernel", "sine", "", Sine)


def test_without_a_gpu_it_says_that_nothing_was_checked(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    outcome = robcaps_("doctor --device cpu")
    assert outcome.exit_code == 0
    for text in ("The PyTorch path is in use.", "No kernel was checked.", torch.__version__, str(cache_dir())):
        assert text in outcome.stdout
    found = diagnosed()
    assert {(kernel["in_use"], kernel["check"]) for kernel in found["kernels"]} == {(False, "skipped")}
    assert (found["device"]["id"], found["broken_plugins"], found["install"]["duplicates"]) == ("cpu", {}, [])


def test_every_kernel_has_a_check():
    assert sorted(plugin.load().module for plugin in registry().of_kind("kernel")) == sorted(KERNEL_MODULES)


def test_in_the_interpreter_our_kernels_pass_and_a_wrong_one_is_caught(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "wrong_kernels.py").write_text(WRONG_PACKAGE)
    install(tmp_path, "wrong-kernels", "[robcaps]\nwrong = wrong_kernels\n")
    finished = subprocess.run(
        [sys.executable, "-m", "robcaps", "doctor", "--device", "cpu", "--json"],
        cwd=tmp_path,
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 1, finished.stderr
    kernels = {kernel["name"]: kernel for kernel in json.loads(finished.stdout)["kernels"]}
    assert "the gradient for input 0 is off by 1.0e-02 in float32" in kernels.pop("wrong")["failure"]
    assert "does not take the inputs" in kernels.pop("uncovered")["failure"]
    assert [(kernel["check"], kernel["in_use"]) for kernel in kernels.values()] == [("passed", False)] * len(
        KERNEL_MODULES
    ), kernels
    # No error at all would mean that the PyTorch path had been compared with itself.
    assert all(0 < kernel["errors"]["float32"] < 1e-5 for kernel in kernels.values())


@pytest.mark.cuda
def test_on_a_gpu_every_kernel_is_in_use_and_passes():
    pytest.importorskip("triton")
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("the kernels need compute capability 8.0")
    outcome = robcaps_("doctor --device cuda --json")
    assert outcome.exit_code == 0, outcome.output
    kernels = json.loads(outcome.stdout)["kernels"]
    assert {(kernel["in_use"], kernel["check"]) for kernel in kernels} == {(True, "passed")}


def test_a_right_kernel_passes(plugins):
    plugins.add(sine_kernel(torch.sin))
    outcome = robcaps_("doctor --device cpu")
    assert outcome.exit_code == 0
    assert "sine yes agrees" in in_one_line(outcome.stdout)
    assert "No kernel was checked" not in outcome.stdout
    assert "PyTorch path is in use" not in outcome.stdout


@pytest.mark.parametrize(
    ("fused", "failure"),
    [
        (lambda x: x.sin() + 1e-3, "output 0 is off"),
        (lambda x: x.sin() + (x - x.detach()) * 1e-3, "the gradient for input 0 is off"),
        (lambda x: x.sin() * (1 if x.dtype == torch.float32 else 1.1), "in bfloat16"),
        (lambda x: x.sin().index_fill(0, torch.tensor(4), torch.nan), "off by nan"),
        (lambda x: x.sin()[None], "has shape (1, 5, 3)"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
    ],
    ids=["value", "gradient", "low-precision", "nan", "shape", "crash"],
)
def test_a_wrong_kernel_fails(plugins, fused, failure):
    plugins.add(sine_kernel(fused))
    assert failure in diagnosed(status=1)["kernels"][0]["failure"]
    outcome = robcaps_("doctor --device cpu")
    assert outcome.exit_code == 1
    assert "sine yes FAILED" in in_one_line(outcome.stdout)
    assert "sine" in outcome.stderr


def test_broken_plugins_are_named(plugins):
    plugins.broken["crashing"] = "RuntimeError: [red]boom"
    plugins.add(Plugin("attack", "absent", "", "no_such_module:Attack"))
    plugins.add(Plugin("model", "fine", "", dict))
    for package in ("one", "two"):
        plugins.add(Plugin("model", "twin", "", dict), package)
    assert diagnosed()["broken_plugins"].keys() == {"crashing", "attack absent", "model twin"}
    assert "crashing: RuntimeError: [red]boom" in robcaps_("doctor --device cpu").stdout


@pytest.mark.parametrize(
    ("names", "route", "duplicates"),
    [
        (["robcaps", "robcaps-mine"], "bundled", []),
        (["robcaps-core", "robcaps-cli", "robcaps-mine"], "slim", []),
        (["robcaps", "robcaps-core", "robcaps-cli", "robcaps-mine"], "mixed", ["robcaps-cli", "robcaps-core"]),
    ],
)
def test_the_two_ways_to_install_are_told_apart(plugins, tmp_path, monkeypatch, names, route, duplicates):
    core, script = "[robcaps]\ncore = core_module\n", "[console_scripts]\nrobcaps = front_end:main\n"
    declared = {"robcaps": core + script, "robcaps-core": core, "robcaps-cli": script}
    for name in names:
        install(tmp_path, name, declared.get(name, "[robcaps]\nmine = mine\n"))
    installed = list(diagnosis.metadata.distributions(path=[str(tmp_path)]))
    monkeypatch.setattr(diagnosis.metadata, "distributions", lambda: installed)
    assert diagnosed()["install"] == {"route": route, "duplicates": duplicates}
    assert ("pip uninstall" in robcaps_("doctor --device cpu").stdout) == (route == "mixed")


def test_folders_are_described_and_not_made(plugins, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ROBCAPS_DATA_DIR", str(tmp_path / "new/data"))
    monkeypatch.setenv("ROBCAPS_CACHE_DIR", str(tmp_path / "file/cache"))
    folders = diagnosed()["folders"]
    assert [(folder["exists"], folder["writable"]) for folder in folders.values()] == [(False, True), (False, False)]
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(("faster", "search"), [(True, "bfloat16"), (False, "float32")])
def test_the_precision_follows_the_hardware(plugins, monkeypatch, faster, search):
    monkeypatch.setattr(diagnosis, "bfloat16_is_faster", lambda device: faster)
    assert f"Searches {search}" in in_one_line(robcaps_("doctor --device cpu").stdout)


def test_an_unknown_device_is_bad_input():
    outcome = robcaps_("doctor --device abacus")
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "'abacus' cannot be used" in outcome.stderr
