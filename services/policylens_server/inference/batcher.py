"""Runs together the turns that are waiting, and never waits for more."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from policylens_server.errors import RefusedError
from policylens_server.models.contract import Decision
from policylens_server.policies.sct.policy import Engine, Memory, Turn
from policylens_server.telemetry import metrics

# Handing a batch to a thread costs more than a small model does, so only slow ones go there.
INLINE_SECONDS = 0.005
Result = TypeVar("Result")
Outcome = tuple[Memory, Decision]
Waiting = tuple[Turn, bool, asyncio.Future[Any]]  # the flag asks for a decision


class Pace:
    """Runs work on the event loop for as long as that is quick, and otherwise in a thread."""

    def __init__(self) -> None:
        self._seconds_each = INLINE_SECONDS

    async def run(self, count: int, work: Callable[[], Result]) -> Result:
        """`work` is on `count` things."""

        def timed() -> Result:
            started = time.perf_counter()
            result = work()
            self._seconds_each = (time.perf_counter() - started) / count
            return result

        quick = count * self._seconds_each < INLINE_SECONDS
        return timed() if quick else await asyncio.to_thread(timed)


class Batcher:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._waiting: list[Waiting] = []
        self._draining: asyncio.Task[None] | None = None
        self._pace = Pace()

    def submit(self, turn: Turn) -> asyncio.Future[Outcome]:
        return self._queue(turn, decides=True)

    def remember(self, turn: Turn) -> asyncio.Future[Memory]:
        """For an observation that is only history."""
        return self._queue(turn, decides=False)

    def _queue(self, turn: Turn, decides: bool) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        outcome = loop.create_future()
        self._waiting.append((turn, decides, outcome))
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return outcome

    async def _drain(self) -> None:
        while self._waiting:
            size = self.engine.largest_batch
            batch = [entry for entry in self._waiting[:size] if not entry[2].cancelled()]
            del self._waiting[:size]
            if not batch:
                continue
            metrics.BATCH_SIZE.observe(len(batch))
            results = await self._pace.run(len(batch), partial(self._run, batch))
            for (_, _, outcome), result in zip(batch, results, strict=True):
                if outcome.cancelled():
                    continue
                if isinstance(result, Exception):
                    outcome.set_exception(result)
                else:
                    outcome.set_result(result)
        self._draining = None

    def _run(self, batch: list[Waiting]) -> list[Any]:
        try:
            results = self.engine.remember([turn for turn, _, _ in batch])
            if asked := [index for index, (_, decides, _) in enumerate(batch) if decides]:
                decisions = self.engine.decide([results[index] for index in asked])
                for index, decision in zip(asked, decisions, strict=True):
                    results[index] = results[index], decision
        except Exception as error:
            if len(batch) == 1 or not isinstance(error, RefusedError):
                return [error] * len(batch)
            # An imported policy can fail on one caller's input, which must not fail the others.
            return [result for entry in batch for result in self._run([entry])]
        return results
