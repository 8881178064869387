"""Runs together the turns that are waiting, and never waits for more."""

import asyncio
import time
from collections.abc import Sequence

from policylens_server.errors import RefusedError
from policylens_server.models.contract import Decision
from policylens_server.runtime.engine import Engine, Memory, Turn
from policylens_server.telemetry import metrics

# Handing a batch to a thread costs more than a small model does, so only slow ones go there.
INLINE_SECONDS = 0.005
Outcome = tuple[Memory, Decision]


class Batcher:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._waiting: list[tuple[Turn, asyncio.Future[Outcome]]] = []
        self._draining: asyncio.Task[None] | None = None
        self._seconds_a_turn = INLINE_SECONDS

    def submit(self, turn: Turn) -> asyncio.Future[Outcome]:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[Outcome] = loop.create_future()
        self._waiting.append((turn, outcome))
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return outcome

    async def _drain(self) -> None:
        while self._waiting:
            size = self.engine.largest_batch
            batch = [entry for entry in self._waiting[:size] if not entry[1].cancelled()]
            del self._waiting[:size]
            turns = [turn for turn, _ in batch]
            metrics.BATCH_SIZE.observe(len(turns))
            if len(turns) * self._seconds_a_turn < INLINE_SECONDS:
                results = self._run(turns)
            else:
                results = await asyncio.to_thread(self._run, turns)
            for (_, outcome), result in zip(batch, results, strict=True):
                if outcome.cancelled():
                    continue
                if isinstance(result, Exception):
                    outcome.set_exception(result)
                else:
                    outcome.set_result(result)
        self._draining = None

    def _run(self, turns: list[Turn]) -> Sequence[Outcome | Exception]:
        if not turns:
            return []
        started = time.perf_counter()
        try:
            memories = self.engine.remember(turns)
            outcomes = list(zip(memories, self.engine.decide(memories), strict=True))
        except Exception as error:
            if len(turns) == 1 or not isinstance(error, RefusedError):
                return [error] * len(turns)
            # An imported policy can fail on one caller's input, which must not fail the others.
            return [result for turn in turns for result in self._run([turn])]
        self._seconds_a_turn = (time.perf_counter() - started) / len(turns)
        return outcomes
