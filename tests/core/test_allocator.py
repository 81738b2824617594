"""Freed memory is used again during an evaluation, and handed back after it."""

import json
import os
import platform
import subprocess
import sys

import pytest

from robcaps_core import allocator

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")

FAULTS_OF_A_SECOND_PASS = """
import resource, runpy, sys
keeping_freed_memory = runpy.run_path(sys.argv[1])["keeping_freed_memory"]

def faults():
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        [b"1" * 2**24 for _ in range(8)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with keeping_freed_memory():
    inside = faults()
print([inside, faults()])
"""


def faults(**environment):
    command = [sys.executable, "-c", FAULTS_OF_A_SECOND_PASS, allocator.__file__]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def test_a_second_pass_touches_no_new_page_until_the_block_ends():
    inside, after = faults()
    assert inside < 16 < after


def test_the_users_own_thresholds_are_left_alone():
    assert min(faults(MALLOC_TRIM_THRESHOLD_="0")) > 16
