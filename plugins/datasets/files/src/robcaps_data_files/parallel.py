"""Working through many files on several threads, with few results in memory at once."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import torch

from robcaps_core import progress

T = TypeVar("T")

_MOST_THREADS = 8  # each may hold a photograph at full size
_FILES_PER_TASK = 8
_FEWEST_BYTES = 8000  # a smaller file is mostly Python's work, which threads make slower


def map_files(work: Callable[[str], T], files: Sequence[str], title: str) -> Iterator[T]:
    """Yield `work(file)` in order. Pillow decodes and resizes outside the GIL, so threads help with large files."""
    threads = min(torch.get_num_threads(), _MOST_THREADS)
    is_shared = threads > 1 and len(files) > _FILES_PER_TASK and _mean_size(files) > _FEWEST_BYTES
    with progress.listener().task(title, len(files)) as advance:
        for result in _on_threads(work, files, threads) if is_shared else map(work, files):
            advance(1)
            yield result


def _mean_size(files: Sequence[str]) -> float:
    """Of a few of them. The reader names one that is missing."""
    return fmean(path.stat().st_size if path.is_file() else 0 for path in map(Path, files[:: len(files) // 8]))


def _on_threads(work: Callable[[str], T], files: Sequence[str], threads: int) -> Iterator[T]:
    pending: deque[Future[list[T]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(files), _FILES_PER_TASK):
            end = start + _FILES_PER_TASK
            pending.append(pool.submit(lambda some: [work(file) for file in some], files[start:end]))
            while len(pending) > (2 * threads if end < len(files) else 0):
                yield from pending.popleft().result()
