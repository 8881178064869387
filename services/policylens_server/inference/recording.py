"""Keeps the steps of a stream that asks to be recorded, and stores them as a trace."""

import asyncio
import logging
import threading
from concurrent.futures import Future

from policylens.v1 import inference_pb2 as api
from policylens_server.errors import InvalidInputError, LimitError, PreconditionError
from policylens_server.explain.wording import Moment
from policylens_server.inference.live_steps import LiveSteps
from policylens_server.models.registry import key_of
from policylens_server.policies.policy import Policy
from policylens_server.rpc.access import CALLER
from policylens_server.rpc.scopes import SUMMARIZE
from policylens_server.storage.store import Store
from policylens_server.storage.traces import (
    STEPS,
    describe_trace,
    trace_collection,
)
from policylens_server.threads import ThreadPool
from policylens_server.traces import stored
from policylens_server.traces.cells import LARGEST

log = logging.getLogger(__name__)
DEFAULT_STEPS = 100_000
MAX_RECORDED_CELLS = 5_000_000  # steps × numbers a step, at 8 bytes each
MAX_RECORDINGS = 16  # held in memory at once


class StreamRecorders:
    """What a server's recordings share."""

    def __init__(self, store: Store) -> None:
        self.traces, self.threads = trace_collection(store), ThreadPool(2)
        self.places = threading.Semaphore(MAX_RECORDINGS)

    def open(self, policy: Policy, options: api.RecordOptions) -> "StreamRecorder":
        CALLER.get().require(SUMMARIZE)
        if options.max_steps < 0:
            raise InvalidInputError(f"max_steps must be 1 or more, not {options.max_steps}")
        recorder = StreamRecorder(self, policy, options)
        if not self.places.acquire(blocking=False):
            raise LimitError(f"the server is at its limit of {MAX_RECORDINGS} recordings at once")
        return recorder


class StreamRecorder:
    """Whoever opens one must `close` it, however the stream ends."""

    def __init__(self, shared: StreamRecorders, policy: Policy, options: api.RecordOptions) -> None:
        self._shared, self._steps = shared, LiveSteps(policy)
        self._title = options.display_name or f"{key_of(policy.model)}, live"
        self._max_steps = options.max_steps or DEFAULT_STEPS
        self._saved: Future[str] | None = None

    def report(self, outcome: api.StepOutcome) -> None:
        if not abs(outcome.reward) <= LARGEST:
            raise InvalidInputError(f"the reward is {outcome.reward}, but must be a finite number")
        if self._saved is None:
            self._steps.report(outcome)

    def add(self, moment: Moment, new_episode: bool) -> None:
        if self._saved is not None:
            return
        # It is full only now, when the last step's outcome has come.
        if len(self._steps) == self._max_steps or self._steps.is_past(MAX_RECORDED_CELLS):
            self._steps.notes.append(
                f"The recording stopped at its limit of {len(self._steps):,} steps."
            )
            self.close()
            return
        self._steps.add(moment, new_episode)

    async def finish(self) -> str:
        """Stops recording, and gives the stored trace's name."""
        if self._saved is None and not len(self._steps):
            raise PreconditionError("no step has been recorded yet")
        return await asyncio.shield(asyncio.wrap_future(self.close()))

    def close(self) -> Future[str]:
        """Stores what there is, even if the caller has gone."""
        if self._saved is None:
            self._saved = self._shared.threads.start(self._save)
        return self._saved

    def _save(self) -> str:
        steps, self._steps = self._steps, LiveSteps(self._steps.policy)
        try:
            if not len(steps):
                return ""
            trace = steps.to_trace()
            resource = describe_trace(trace, self._title)
            name = self._shared.traces.add(resource, {STEPS: stored.to_bytes(trace)}).name
        except Exception:
            log.exception("the recording %r was not stored", self._title)
            raise
        finally:
            self._shared.places.release()
        log.info("stored a recording of %d steps as %s", len(steps), name)
        return name
