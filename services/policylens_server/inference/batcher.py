"""Steps together the games that are waiting, and never waits for more."""

import asyncio
import time
from typing import NamedTuple
from weakref import WeakSet

from policylens_server.policies.games import Games, step_together
from policylens_server.policies.policy import Detail, Policy
from policylens_server.telemetry import metrics
from policylens_server.threads import ThreadPool

# Handing a batch to a thread costs more than a small model does, so only slow ones go there.
INLINE_SECONDS = 0.005
JOINED_GAMES = 64  # callers are batched up to this; a larger one is a batch of its own


class Waiting(NamedTuple):
    games: Games
    detail: Detail
    done: asyncio.Future[None]


class Batcher:
    def __init__(self, policy: Policy) -> None:
        self.policy, self._thread = policy, ThreadPool(1)
        self._callers: WeakSet[Games] = WeakSet()
        self._waiting: list[Waiting] = []
        self._draining: asyncio.Task[None] | None = None
        self._seconds_each = dict.fromkeys(Detail, INLINE_SECONDS)  # a game, in the last batch

    async def step(self, games: Games, detail: Detail) -> None:
        """`games.step`, with whoever else is waiting."""
        self._callers.add(games)
        if len(self._callers) == 1 and self._is_quick([games], detail):
            return self._timed_step([games], detail)  # nobody could join it
        loop = asyncio.get_running_loop()
        self._waiting.append(waiting := Waiting(games, detail, loop.create_future()))
        if self._draining is None:
            self._draining = loop.create_task(self._drain())
        return await waiting.done

    async def _drain(self) -> None:
        while batch := self._next_batch():
            try:
                await self._run(batch)
            except Exception as error:
                for waiting in _still_wanted(batch):
                    waiting.done.set_exception(error)
            for waiting in _still_wanted(batch):
                waiting.done.set_result(None)
        self._draining = None

    def _next_batch(self) -> list[Waiting]:
        """The longest waiting, and those that want the same detail while there is room."""
        queue, self._waiting = _still_wanted(self._waiting), []
        if not queue:
            return []
        batch, detail = queue[:1], queue[0].detail
        room = min(JOINED_GAMES, self.policy.largest_batch(detail)) - queue[0].games.count
        for waiting in queue[1:]:
            if waiting.detail == detail and waiting.games.count <= room:
                batch.append(waiting)
                room -= waiting.games.count
            else:
                self._waiting.append(waiting)
        return batch

    async def _run(self, batch: list[Waiting]) -> None:
        groups, detail = [waiting.games for waiting in batch], batch[0].detail
        if self._is_quick(groups, detail):
            return self._timed_step(groups, detail)
        work = asyncio.ensure_future(self._thread.run(self._timed_step, groups, detail))
        for waiting in batch:  # the work stops once all its callers have gone
            waiting.done.add_done_callback(lambda _: _still_wanted(batch) or work.cancel())
        await asyncio.wait([work])
        return None if work.cancelled() else work.result()

    def _is_quick(self, groups: list[Games], detail: Detail) -> bool:
        return sum(games.count for games in groups) * self._seconds_each[detail] < INLINE_SECONDS

    def _timed_step(self, groups: list[Games], detail: Detail) -> None:
        count, started = sum(games.count for games in groups), time.perf_counter()
        metrics.BATCH_SIZE.observe(count)
        step_together(groups, detail)
        self._seconds_each[detail] = (time.perf_counter() - started) / count


def _still_wanted(callers: list[Waiting]) -> list[Waiting]:
    return [waiting for waiting in callers if not waiting.done.done()]
