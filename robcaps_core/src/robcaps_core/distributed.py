"""Sharing work among the processes that `torchrun` started. Nothing is shared outside `together`.

Torch is imported late, since the command line loads this file before it knows whether there is any work.
"""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar

from robcaps_core.errors import NoGradientError, RobcapsError, first_line

T = TypeVar("T")

# One process may wait out another's whole training. A failure ends the wait by closing its connections.
_LONGEST_WAIT = timedelta(days=7)
_group: ContextVar[Any] = ContextVar("group", default=None)


class PeerError(RuntimeError):
    """Another process failed, or was lost."""


def is_launched() -> bool:
    """Whether this is one of several processes under `torchrun`."""
    return "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def group() -> Any:
    """The torch process group that shares the work, or None."""
    return _group.get()


def rank() -> int:
    """This process's number among those that share the work. Number 0 does the writing."""
    return 0 if group() is None else int(group().rank())


def world_size() -> int:
    return 1 if group() is None else int(group().size())


@contextmanager
def together() -> Iterator[None]:
    """Share training and evaluation inside the block, where every process must make the same calls."""
    if group() is not None or not is_launched():
        yield
        return
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        distributed.init_process_group("gloo")
        atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and distributed.is_nccl_available() else "gloo"
    token = _group.set(distributed.new_group(timeout=_LONGEST_WAIT, backend=backend))
    try:
        yield
    finally:
        distributed.destroy_process_group(group())
        _group.reset(token)


@contextmanager
def alone() -> Iterator[None]:
    """Inside the block this process trains, evaluates and writes by itself, as number 0 of 1."""
    token = _group.set(None)
    try:
        yield
    finally:
        _group.reset(token)


def gather(work: Callable[[], T]) -> list[T]:
    """What `work` returns in each process, by rank. If it fails in one, it fails in all."""
    if group() is None:
        return [work()]
    try:
        with alone():
            own = work()
    except Exception as error:
        with suppress(PeerError):
            # `transfer` goes on after a missing gradient, so all must see it as that.
            kind = NoGradientError if isinstance(error, NoGradientError) else PeerError
            _exchange(kind(str(error) if kind is NoGradientError else f"Process {rank()} failed: {first_line(error)}"))
        raise
    outcomes = _exchange(own)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def from_first(work: Callable[[], T]) -> T:
    """Do `work` in process 0 only, and give every process its result."""
    chosen: Callable[[], Any] = (lambda: None) if rank() else work
    first: T = gather(chosen)[0]
    return first


def barrier() -> None:
    """Wait for the other processes."""
    gather(lambda: None)


def check_same(what: str, describe: Callable[[], object]) -> None:
    if world_size() > 1 and len(set(map(repr, gather(describe)))) > 1:
        raise RobcapsError(
            f"The processes were given different {what}. To share work they must all make the same call: "
            "otherwise make it outside `together()`."
        )


def is_first_to_fail() -> bool:
    """True for one of the processes that ask, so that a failure which they all meet is reported once."""
    with suppress(RuntimeError):  # the store has gone with its host
        return group() is None or bool(group().get_group_store().add("failures", 1) == 1)
    return True


def _exchange(own: object) -> list[Any]:
    from torch import distributed

    outcomes: list[Any] = [None] * world_size()
    try:
        distributed.all_gather_object(outcomes, own, group())
    except RuntimeError as error:
        raise PeerError("Another process failed or was stopped.") from error
    return outcomes
