"""Measuring one run. Each has a process of its own, so it pays for its warm-up, and its peak memory is its own.

The parent has imported everything and computed nothing: OpenMP and CUDA do not survive a fork. This needs Linux.
"""

import contextlib
import ctypes
import multiprocessing
import os
import platform
import re
import resource
import signal
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from robcaps_core.precision import bfloat16_is_faster

T = TypeVar("T")

Figures = dict[str, Any]
Judge = Callable[[], Figures]  # not timed: what the work achieved
Work = Callable[[], Judge]  # timed
SetUp = Callable[[], Work]  # not timed: loads the model and the images

TRIAL_IMAGES = 4
TRIAL_STEPS = 2


class RunError(Exception):
    """A run raised an error, or its process died."""


@dataclass(frozen=True)
class Settings:
    device: str = "cpu"
    clock: str = "wall"
    trial: bool = False
    hardware: str = ""

    @property
    def on_gpu(self) -> bool:
        return self.device.startswith("cuda")

    def has_bfloat16(self) -> bool:
        """Without it every search is in float32."""
        return self.on_gpu or bfloat16_is_faster(torch.device(self.device))

    def images(self, on_cpu: int, on_gpu: int | None = None) -> int:
        count = on_gpu if self.on_gpu and on_gpu else on_cpu
        return min(count, TRIAL_IMAGES) if self.trial else count

    def steps(self, count: int) -> int:
        return min(count, TRIAL_STEPS) if self.trial else count

    def rounds(self, count: int) -> int:
        return 1 if self.trial else count

    def now(self) -> float:
        if self.on_gpu:
            torch.cuda.synchronize(self.device)
        if self.clock == "wall":
            return time.perf_counter()
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    def least_seconds(self, work: Callable[[], object], repeats: int, at_least: float = 0.1) -> float:
        """The best of some runs, and of more while they add up to little."""
        times: list[float] = []
        while len(times) < repeats or (sum(times) < at_least and not self.trial):
            started = self.now()
            work()
            times.append(self.now() - started)
        return min(times)


def isolated(task: Callable[[], T]) -> T:
    """What the task returns in a forked process."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def run() -> None:
        try:
            writer.send((True, task()))
        except Exception as error:
            traceback.print_exc()
            writer.send((False, f"{type(error).__name__}: {error}".splitlines()[0]))

    process = context.Process(target=run)
    process.start()
    writer.close()
    try:
        succeeded, value = reader.recv()
    except EOFError:
        process.join()
        code = process.exitcode or 0
        succeeded, value = False, f"The process ended with {signal.Signals(-code).name if code < 0 else code}."
    except BaseException:
        process.terminate()
        raise
    finally:
        reader.close()
        process.join()
    if not succeeded:
        raise RunError(value)
    return value


def hardware(device: str) -> str:
    version = f"torch {torch.__version__.partition('+')[0]}"
    if device.startswith("cuda"):
        return f"{torch.cuda.get_device_name(device)}, {version}"
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{name[1] if name else platform.machine()}, threads: {torch.get_num_threads()}, {version}"


def measure(set_up: SetUp, settings: Settings, *, calls: int = 1, judged: bool = True) -> Figures:
    """The seconds and the peak memory of so many calls of the work and, if `judged`, what the last one achieved."""

    def run() -> Figures:
        with tempfile.TemporaryDirectory() as caches:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = caches
            if settings.on_gpu:
                # Kernels are built once for a machine, as torch's own are.
                os.environ.setdefault("TRITON_CACHE_DIR", str(Path("~/.triton/cache").expanduser()))
            _start_libraries(settings.device)
            work = set_up()
            os.environ["ROBCAPS_CACHE_DIR"] = caches
            peak = _watch_memory(settings)
            started = settings.now()
            for _ in range(calls):
                judge = work()
            figures = {"seconds": settings.now() - started, "peak_bytes": peak()}
            return figures | (judge() if judged else {})

    return isolated(run)


def _start_libraries(device: str) -> None:
    """Threads, cuDNN and cuBLAS start once in a program, whichever toolkit it uses. Only whole commands count that."""
    maps = torch.ones(4, 8, 64, 64, device=device, requires_grad=True)
    features = torch.conv2d(maps, torch.ones(8, 8, 3, 3, device=device)).flatten(1)
    (features @ features.T).sum().backward()


def _watch_memory(settings: Settings) -> Callable[[], int | None]:
    """From now on: the most bytes held, beyond those held now. On a GPU these are the device's."""
    if settings.on_gpu:
        torch.cuda.reset_peak_memory_stats(settings.device)
        held = torch.cuda.memory_allocated(settings.device)
        return lambda: torch.cuda.max_memory_allocated(settings.device) - held
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # or the work could hide in what the set-up freed
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's high-water mark
    except OSError:
        return lambda: None
    before = _resident("VmRSS") - _resident("RssFile")
    # Mapped files are the libraries' code, which is read in as it is first run.
    return lambda: max(0, _resident("VmHWM") - _resident("RssFile") - before)


def _resident(kind: str) -> int:
    return 1024 * int(re.findall(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[0])
