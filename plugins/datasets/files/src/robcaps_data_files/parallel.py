"""Working through many files on several cores, with few results in memory at once."""

import multiprocessing
import os
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader

from robcaps_core import RobcapsError, progress

T = TypeVar("T")

_MOST_WORKERS = 8  # each may hold a photograph at full size
_FILES_PER_TASK, _FILES_PER_MESSAGE = 8, 64
_FEWEST_BYTES = 8000  # a smaller file is mostly Python's work, which threads make slower
_FEWEST_FOR_PROCESSES = 2000


def map_files(work: Callable[[str], T], files: Sequence[str], title: str) -> Iterator[T]:
    """Yield `work(file)` in order. It may run in another process, so it must change nothing."""
    with progress.listener().task(title, len(files)) as advance:
        for result in _shared_out(work, files, min(torch.get_num_threads(), _MOST_WORKERS)):
            advance(1)
            yield result


def _shared_out(work: Callable[[str], T], files: Sequence[str], workers: int) -> Iterator[T]:
    if workers > 1 and len(files) > _FILES_PER_TASK:
        if _mean_size(files) > _FEWEST_BYTES:  # Pillow decodes and resizes outside the GIL
            return _on_threads(work, files, workers)
        is_worker = multiprocessing.current_process().daemon
        # Only a fork starts at once, and without running the caller's script again.
        if len(files) >= _FEWEST_FOR_PROCESSES and sys.platform == "linux" and not is_worker:
            return _in_processes(work, files, min(workers, len(os.sched_getaffinity(0))))
    return map(work, files)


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


def _in_processes(work: Callable[[str], T], files: Any, processes: int) -> Iterator[T]:
    def attempt(some: list[str]) -> list[T] | RobcapsError:
        try:
            return [work(file) for file in some]
        except RobcapsError as error:  # raised, it would come back with a traceback in its message
            return error

    options: dict[str, Any] = {"multiprocessing_context": "fork", "worker_init_fn": _detach, "collate_fn": attempt}
    loader = DataLoader(files, _FILES_PER_MESSAGE, num_workers=processes, generator=torch.Generator(), **options)
    messages: Iterator[list[T] | RobcapsError]
    try:
        messages = iter(loader)
    except OSError:  # no shared memory, or a limit on processes
        messages = ([work(file)] for file in files)
    try:
        for results in messages:
            if isinstance(results, RobcapsError):
                raise results
            yield from results
    finally:
        del messages  # stops the workers, which an error's traceback would keep alive


def _detach(worker: int) -> None:
    """A progress bar's streams may have been locked at the fork. The parent alone answers Ctrl-C, and stops us."""
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    signal.signal(signal.SIGINT, signal.SIG_IGN)
