"""Keeps the steps of a stream that asks to be recorded, and stores them as a trace."""

import asyncio
from functools import partial

from policylens.v1 import inference_pb2 as api
from policylens_server.errors import (
    InvalidInputError,
    LimitError,
    PreconditionError,
    UnavailableError,
)
from policylens_server.explain.wording import Moment
from policylens_server.inference.live_steps import LiveSteps
from policylens_server.inference.trace_writer import TraceWriter
from policylens_server.models.registry import key_of
from policylens_server.policies.policy import Policy
from policylens_server.rpc.access import CALLER
from policylens_server.rpc.scopes import SUMMARIZE
from policylens_server.storage.store import Store
from policylens_server.storage.traces import (
    trace_collection,
)
from policylens_server.traces.cells import LARGEST

DEFAULT_STEPS = 100_000
MAX_RECORDED_CELLS = 5_000_000  # steps × numbers a step, at 8 bytes each
MAX_RECORDINGS = 16  # held in memory at once


class StreamRecorders:
    """What a server's recordings share."""

    def __init__(self, store: Store) -> None:
        self._traces = trace_collection(store)
        self._writers: dict[LiveSteps, TraceWriter] = {}

    def open(self, policy: Policy, options: api.RecordOptions) -> "StreamRecorder":
        CALLER.get().require(SUMMARIZE)
        if options.max_steps < 0:
            raise InvalidInputError(f"max_steps must be 1 or more, not {options.max_steps}")
        if len(self._writers) >= MAX_RECORDINGS:
            raise LimitError(f"the server is at its limit of {MAX_RECORDINGS} recordings at once")
        steps = LiveSteps(policy)
        title = options.display_name or f"{key_of(policy.model)}, live"
        writer = TraceWriter(self._traces, steps, title, partial(self._writers.pop, steps, None))
        recorder = StreamRecorder(steps, writer, options.max_steps or DEFAULT_STEPS)
        self._writers[steps] = writer
        writer.start()
        return recorder

    async def store_all(self) -> None:
        """The last try, when the server stops."""
        writers = list(self._writers.values())
        for writer in writers:
            writer.end()
        tries = (asyncio.to_thread(writer.write) for writer in writers)
        if failures := sum(map(bool, await asyncio.gather(*tries, return_exceptions=True))):
            raise UnavailableError(f"the last steps of {failures} recording(s) were not stored")


class StreamRecorder:
    """Whoever opens one must `close` it, however the stream ends."""

    def __init__(self, steps: LiveSteps, writer: TraceWriter, max_steps: int) -> None:
        self._steps, self._writer, self._max_steps = steps, writer, max_steps

    def report(self, outcome: api.StepOutcome) -> None:
        if not abs(outcome.reward) <= LARGEST:
            raise InvalidInputError(f"the reward is {outcome.reward}, but must be a finite number")
        if not self._writer.has_ended:
            self._steps.report(outcome)
            self._writer.note_change()

    def add(self, moment: Moment, new_episode: bool) -> None:
        if self._writer.has_ended:
            return
        # It is full only now, when the last step's outcome has come.
        if len(self._steps) == self._max_steps or self._steps.is_past(MAX_RECORDED_CELLS):
            self._steps.is_full = True
            self.close()
            return
        self._steps.add(moment, new_episode)
        self._writer.note_change()

    async def finish(self) -> str:
        """Stops recording, and gives the stored trace's name. It may be asked again."""
        if not len(self._steps):
            raise PreconditionError("no step has been recorded yet")
        self.close()
        try:
            await asyncio.to_thread(self._writer.write)
        except UnavailableError as error:
            promise = f"the server keeps trying to store the recording as {self._writer.name}"
            raise UnavailableError(f"{error}; {promise}") from None
        return self._writer.name

    def close(self) -> None:
        """What there is gets stored, even if the caller has gone."""
        self._writer.end()
