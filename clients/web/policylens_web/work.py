"""Slow calls that are not jobs. Each runs in a thread, so that a page can show its progress."""

import secrets
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from typing import Any, TypeVar

from flask import abort
from flask.typing import ResponseReturnValue

from policylens.v1.jobs_pb2 import Progress

MAX_RUNNING, MAX_KEPT = 4, 32
QUICK_SECONDS = 3  # a failure this early is shown on the form itself
Result = TypeVar("Result")
OnStage = Callable[[Progress], None]


class Work:
    def __init__(self, title: str, show: Callable[[Any], ResponseReturnValue]) -> None:
        self.title, self.show, self.progress = title, show, Progress()
        self.outcome: Future[Any] = Future()
        self.cancelled = False

    def run(self, call: Callable[[OnStage], Any]) -> None:
        try:
            self.outcome.set_result(call(self._advance))
        except Exception as error:
            self.outcome.set_exception(error)

    def _advance(self, progress: Progress) -> None:
        if self.cancelled:
            raise CancelledError  # which hangs up on the server
        self.progress = progress


class Works:
    def __init__(self) -> None:
        self._works: dict[str, Work] = {}
        self._lock = threading.Lock()

    def start(
        self,
        title: str,
        call: Callable[[OnStage], Result],
        show: Callable[[Result], ResponseReturnValue],
    ) -> str:
        """Returns the address of a page that has its progress, and then `show` of its result."""
        key, work = secrets.token_hex(8), Work(title, show)
        with self._lock:
            ended = [old for old, other in self._works.items() if other.outcome.done()]
            if len(self._works) - len(ended) >= MAX_RUNNING:
                abort(429, f"{MAX_RUNNING} slow calls are running, the limit: wait for one to end")
            for old in ended[:-MAX_KEPT]:
                del self._works[old]
            self._works[key] = work
        threading.Thread(target=work.run, args=[call], daemon=True).start()
        if wait([work.outcome], QUICK_SECONDS).done:
            work.outcome.result()
        return f"/work/{key}"

    def get(self, key: str) -> Work:
        work = self._works.get(key)
        if work is None or work.cancelled:
            abort(404, "the console no longer has this result: ask for it again")
        return work

    def close(self) -> None:
        for work in list(self._works.values()):
            work.cancelled = True
