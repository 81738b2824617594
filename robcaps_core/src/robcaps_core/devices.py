"""Choosing a device and a batch size, and keeping global random state untouched."""

import math
import pickle
import platform
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy
import torch

from robcaps_core.errors import RobcapsError, first_line

DeviceLike = str | torch.device | None


def choose_device(chosen: DeviceLike = None) -> torch.device:
    """The named device, once shown to work; else CUDA where there is a GPU."""
    if chosen is None or chosen == "auto":
        chosen = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        probe = torch.zeros(1, dtype=torch.float64, device=chosen)  # budgets are kept in float64
        probe.item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise RobcapsError(f"Device {str(chosen)!r} cannot be used ({first_line(error)}). Try 'cpu'.") from error
    return probe.device


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{device.type} ({platform.machine()}, {torch.get_num_threads()} threads)"


def default_batch_size(shape: Sequence[int], device: torch.device) -> int:
    """Images per pass: enough to fill a GPU, or few enough to stay near a CPU's cache."""
    pixels = 40_000 if device.type == "cpu" else 2**20
    return max(4, min(1024, pixels // math.prod(shape[-2:]) // 8 * 8))


def is_out_of_memory(error: BaseException) -> bool:
    """A CPU's allocator reports it as a plain `RuntimeError`."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators that models draw from, and give them back as they were."""
    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else [], device_type="cuda"):
            reseed(seed, device)
            yield
    finally:
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)


def generator_states(device: torch.device) -> object:
    """Compares equal until something draws from a generator that `seeded` restores."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return pickle.dumps((random.getstate(), numpy.random.get_state(), [state.numpy() for state in states]))


def derived_seed(seed: int, number: int) -> int:
    """An unrelated seed for each step or sample."""
    return int(numpy.random.SeedSequence([seed, number]).generate_state(1)[0])


def reseed(seed: int, device: torch.device) -> None:
    """Seed only what `seeded` restores: `torch.manual_seed` would reach every other GPU too."""
    random.seed(seed)
    numpy.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
