"""Slow calls. Each runs in a thread, while its form shows the progress and waits for the result.

So a refusal stands beside its field however late it comes, and Cancel leaves the form as it was.
"""

import secrets
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait

from flask import abort, get_template_attribute

from policylens.v1.jobs_pb2 import Progress
from policylens_web.forms import Go, go

MAX_RUNNING, MAX_KEPT = 4, 32
POLL_SECONDS = 0.5
OnStage = Callable[[Progress], None]


class Work:
    def __init__(self, stop: Callable[[], object]) -> None:
        self.progress, self.cancelled, self._stop = Progress(), False, stop
        self.outcome: Future[str] = Future()

    def run(self, call: Callable[[OnStage], str]) -> None:
        try:
            self.outcome.set_result(call(self._advance))
        except Exception as error:
            self.outcome.set_exception(error)

    def cancel(self) -> None:
        self.cancelled = True
        self._stop()

    def _advance(self, progress: Progress) -> None:
        if self.cancelled:
            raise CancelledError  # which hangs up on the server
        self.progress = progress


class Works:
    def __init__(self) -> None:
        self._works: dict[str, Work] = {}
        self._lock = threading.Lock()

    def start(
        self, call: Callable[[OnStage], str], stop: Callable[[], object] = lambda: None
    ) -> Go:
        """`call` gives the address of its result. `stop` is called if the user cancels it."""
        key, work = secrets.token_hex(8), Work(stop)
        with self._lock:
            ended = [k for k, old in self._works.items() if old.cancelled or old.outcome.done()]
            if len(self._works) - len(ended) >= MAX_RUNNING:
                stop()
                abort(429, f"{MAX_RUNNING} slow calls are running, the limit: wait for one to end")
            for old in ended[:-MAX_KEPT]:
                del self._works[old]
            self._works[key] = work
        threading.Thread(target=work.run, args=[call], daemon=True).start()
        return self.follow(key)

    def follow(self, key: str) -> Go:
        """Its result, or else its progress and where to ask again. Nothing if it was cancelled."""
        work = self.get(key)
        done = wait([work.outcome], POLL_SECONDS).done
        if work.cancelled:
            return {}
        if done:
            return go(work.outcome.result())
        progress = get_template_attribute("parts.html", "progress")(work.progress)
        return {"wait": f"/work/{key}", "progress": progress}

    def get(self, key: str) -> Work:
        return self._works.get(key) or abort(404, "the console has restarted: ask again")

    def close(self) -> None:
        """Hangs up. A job is not stopped: it goes on, or does so when the console next starts."""
        for work in list(self._works.values()):
            work.cancelled = True
