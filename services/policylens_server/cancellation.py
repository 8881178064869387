"""Lets work in a thread find out that nobody waits for it any more."""

import threading
from contextvars import ContextVar

CANCELLED: ContextVar[threading.Event] = ContextVar("cancelled")  # set by `ThreadPool.run`


class WorkCancelled(BaseException):
    """Not an `Exception`, so that no handler of ordinary errors stops it on its way out."""


def check_cancelled() -> None:
    """Call it in long loops. It does nothing outside a `ThreadPool`."""
    if (cancelled := CANCELLED.get(None)) and cancelled.is_set():
        raise WorkCancelled
