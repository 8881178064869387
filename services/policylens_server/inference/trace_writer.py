"""Stores a recording as it goes, in a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable

from policylens.v1 import summarizer_pb2 as api
from policylens_server.errors import NotFoundError, UnavailableError
from policylens_server.inference.live_steps import LiveSteps
from policylens_server.storage import parts
from policylens_server.storage.collection import Files, new_id
from policylens_server.storage.recorded_rows import to_trace
from policylens_server.storage.traces import (
    MODEL,
    STEPS,
    UNFINISHED,
    TraceCollection,
    describe_trace,
)
from policylens_server.traces import stored

log = logging.getLogger(__name__)
# Half of what a kill may cost, since a write takes time too.
PART_SECONDS, PART_STEPS = 0.5, 500
RETRY_SECONDS = 2


class TraceWriter:
    """It keeps trying while the store fails. `on_done` is called once there is no more to write."""

    def __init__(
        self, traces: TraceCollection, steps: LiveSteps, title: str, on_done: Callable[[], object]
    ) -> None:
        self._traces, self._steps, self._title, self._on_done = traces, steps, title, on_done
        self._id = new_id()
        self.name = traces.name(self._id)
        self.has_ended = False
        self._is_changed = self._is_done = self._exists = False
        self._resource, self._due_at = api.Trace(), 1  # so the trace is listed from its first step
        self._due, self._lock = threading.Event(), threading.Lock()

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def note_change(self) -> None:
        self._is_changed = True
        if len(self._steps) >= self._due_at:
            self._due_at = len(self._steps) + PART_STEPS
            self._due.set()

    def end(self) -> None:
        """No step may change after this."""
        self.has_ended = True
        self._due.set()

    def write(self) -> None:
        """Brings the store up to date."""
        with self._lock:
            if self._is_done:
                return
            has_ended, is_changed, self._is_changed = self.has_ended, self._is_changed, False
            try:
                if len(self._steps) and has_ended:
                    self._write_whole()
                elif len(self._steps) and is_changed:
                    self._write_part()
            except UnavailableError:
                self._is_changed = True
                raise
            except NotFoundError:
                log.info("%s was deleted, so its recording stops", self.name)
                self.has_ended = has_ended = True
            if has_ended:
                self._is_done = True
                self._on_done()

    def _run(self) -> None:
        while not self._is_done:
            self._due.wait(PART_SECONDS)
            self._due.clear()
            try:
                self.write()
            except UnavailableError:  # logged by the store
                time.sleep(RETRY_SECONDS)
            except Exception:  # no retry will mend it; `finish` tries again, and tells the caller
                log.exception("the recording %s cannot be stored", self.name)
                self.has_ended = True
                self._on_done()
                return

    def _write_whole(self) -> None:
        steps = self._steps
        trace = to_trace(steps.model, steps.rows(0, len(steps)), steps.notes())
        self._describe(describe_trace(trace, self._title))
        self._put({STEPS: stored.to_bytes(trace)}, kept=[])
        log.info("stored a recording of %d steps as %s", len(steps), self.name)

    def _write_part(self) -> None:
        steps = self._steps
        files = self._traces.files(self._id) if self._exists else {}
        part, kept = parts.plan_part(files, len(steps))
        rows = steps.rows(part.start, part.stop)
        if not kept:  # these are all the rows. In between, only the counts are renewed.
            self._describe(describe_trace(to_trace(steps.model, rows, [UNFINISHED]), self._title))
        self._resource.step_count = part.stop
        self._resource.episode_count = steps.episodes
        model = {} if files else {MODEL: steps.model.SerializeToString()}
        self._put({part.file: parts.to_bytes(rows)} | model, [*kept, MODEL] if files else [])

    def _describe(self, resource: api.Trace) -> None:
        resource.name = self.name
        if self._resource.HasField("create_time"):
            resource.create_time.CopyFrom(self._resource.create_time)
        self._resource = resource

    def _put(self, files: Files, kept: list[str]) -> None:
        # A create that seemed to fail may have taken effect.
        if self._exists or not self._traces.create(self._id, self._resource, files):
            self._traces.update(self._id, self._resource, files, kept)
        self._exists = True
