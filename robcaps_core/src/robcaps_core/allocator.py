"""Keeping the memory that one pass frees for the next.

glibc hands it back to the system, and each pass then spends up to a quarter of its time on page faults.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's numbers
# glibc raises its thresholds to these by itself, in any program that frees a large tensor.
_LARGEST_REUSED_BLOCK, _USUALLY_KEPT = 2**25, 2**26
_KEPT_BETWEEN_PASSES = 2**30
_USERS_OWN_SETTINGS = ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES")


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc" or any(name in os.environ for name in _USERS_OWN_SETTINGS):
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, _LARGEST_REUSED_BLOCK)
    mallopt(_TRIM_THRESHOLD, _KEPT_BETWEEN_PASSES)
    try:
        yield
    finally:
        mallopt(_TRIM_THRESHOLD, _USUALLY_KEPT)
