"""Runs the routing tests again in a process where Triton interprets the kernels on the CPU."""

import importlib.util
import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton")
def test_the_kernels_pass_the_routing_tests(pytestconfig, tmp_path):
    options = ["-q", "-k", "interpreter", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "tests/routing", *options],
        cwd=pytestconfig.rootpath,
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "skipped" not in finished.stdout.splitlines()[-1]
