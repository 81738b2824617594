"""Telling a front end what long work is under way."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Advance = Callable[[float], None]


class Listener:
    """Receives progress. This base draws nothing and sends notes to the `robcaps` logger."""

    @contextmanager
    def task(self, title: str, total: float) -> Iterator[Advance]:
        """Span one piece of work. The yielded function takes the amount just finished."""
        yield lambda amount: None

    def note(self, text: str) -> None:
        logging.getLogger("robcaps").info(text)


_SILENT = Listener()
_current: ContextVar[Listener] = ContextVar("listener")


def listener() -> Listener:
    return _current.get(_SILENT)


@contextmanager
def reporting_to(receiver: Listener) -> Iterator[None]:
    """Send the progress of everything inside the block to `receiver`."""
    token = _current.set(receiver)
    try:
        yield
    finally:
        _current.reset(token)
