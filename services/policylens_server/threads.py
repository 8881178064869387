"""Threads for slow work, apart from those that answer quick calls."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar, TypeVarTuple

from policylens_server.cancellation import CANCELLED

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")
_unfinished: set[Future[Any]] = set()


class ThreadPool:
    """Runs at most `size` functions at once. The rest wait their turn, in order."""

    def __init__(self, size: int) -> None:
        self._executor = ThreadPoolExecutor(max(size, 1))

    async def run(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        """If the caller is cancelled, waiting work never starts. Work that has started keeps its
        place in the pool until it ends, which it does at its next `check_cancelled`.
        """
        context, cancelled = contextvars.copy_context(), threading.Event()
        context.run(CANCELLED.set, cancelled)
        future = self.start(lambda: context.run(work, *arguments))
        try:
            return await asyncio.wrap_future(future)
        finally:
            cancelled.set()

    def start(self, work: Callable[[], Result]) -> Future[Result]:
        """For work that goes on even if its caller is cancelled."""
        future = self._executor.submit(work)
        _unfinished.add(future)
        future.add_done_callback(_unfinished.discard)
        return future


def all_finished(seconds: float) -> bool:
    """Whether the work of every pool ends within this time."""
    return not wait(_unfinished.copy(), seconds).not_done
