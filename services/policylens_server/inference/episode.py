"""One caller's game, as a stream or a stateless call plays it."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from policylens.v1.inference_pb2 import Explanation, Frame, WhatIfRequest, WhatIfResponse
from policylens_common.constants import MAX_REPLAYED
from policylens_server.errors import InvalidInputError, LimitError, PreconditionError, naming
from policylens_server.inference.answers import Answers, Question
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.replies import SLOW, write_one
from policylens_server.models.contract import Flags, Observation
from policylens_server.policies.games import Bookmark, Games
from policylens_server.policies.policy import Detail, Policy

Result = TypeVar("Result")


class PastStep(NamedTuple):
    before: Bookmark
    observation: Observation
    allowed: Flags


class Episode:
    def __init__(self, batcher: Batcher, rewind: int = 0) -> None:
        """A what-if can go back `rewind` steps."""
        self.batcher, self.games = batcher, Games(batcher.policy)
        self._recent: deque[PastStep] = deque(maxlen=batcher.policy.window + rewind)
        self._rewind = rewind

    async def advance(self, frame: Frame, sequence: int, detail: Detail) -> None:
        """If this fails, the history stays as it was."""
        games = self.games
        await off_loop_if(frame.HasField("png"), partial(games.read, frame, sequence))
        step = PastStep(games.bookmark(), games.reader.observations[0].copy(), games.allowed)
        await self.batcher.step(games, detail)
        games.raise_refusal()
        self._recent.append(step)

    async def replay(self, frames: Sequence[Frame], first: bool, detail: Detail) -> None:
        """Those of a stateless call's frames that the model reads."""
        frames = self.games.reader.unstack(frames)
        start = whole = len(frames) - steps_to_replay(self.games.policy, len(frames), first)
        while whole and frames[whole].HasField("delta"):
            whole -= 1
        for index in range(whole, len(frames)):
            with naming(f"frames[{index}]"):
                if index < start:  # it is only the base of a delta
                    self.games.read(frames[index], index)
                else:
                    last = index == len(frames) - 1
                    await self.advance(frames[index], index, detail if last else Detail.MEMORY)

    async def explain(self, question: Question, reply: Explanation) -> Answers:
        """Of the last step."""
        return await _explain(question, self.games, reply)

    async def what_if(self, change: WhatIfRequest, reply: WhatIfResponse, back: int = 0) -> None:
        """Takes the last steps again from the memory before them: as they were, and changed."""
        policy, options = self.games.policy, change.options
        if back > self._rewind:
            raise InvalidInputError(f"going {back:,} steps back needs a stream with that `rewind`")
        if back >= len(self._recent):
            raise PreconditionError(f"the stream has had only {len(self._recent):,} steps")
        steps = list(self._recent)[: len(self._recent) - back][-policy.window :]
        actual, imagined = (Games(policy, 1, steps[0].before) for _ in range(2))
        question = Question(policy, options, live=False)
        for step in steps:
            detail = question.detail if step is steps[-1] else Detail.ACTION
            await self._repeat(actual, step, step.observation, detail)
            altered = policy.masker.alter(step.observation, actual.decision().patches, change)
            await self._repeat(imagined, step, altered, detail)
        await _explain(question, actual, reply.actual)
        # Another question, so that a seed gives both the same draws.
        await _explain(Question(policy, options, live=False), imagined, reply.imagined)

    async def _repeat(
        self, games: Games, step: PastStep, observation: Observation, detail: Detail
    ) -> None:
        games.restart(step.before.restarting)
        await self.batcher.step(games.show(observation[None], step.allowed), detail)
        games.raise_refusal()


async def off_loop_if(slow: bool, work: Callable[[], Result]) -> Result:
    """Slow work, such as decoding a PNG, would hold up every other call on the event loop."""
    return await asyncio.to_thread(work) if slow else work()


async def _explain(question: Question, games: Games, reply: Explanation) -> Answers:
    slow = not question.fields.isdisjoint(SLOW)
    return await off_loop_if(slow, partial(write_one, question, games, reply))


def steps_to_replay(policy: Policy, given: int, first: bool) -> int:
    """How many of its last observations a stateless call runs, to decide as a stream would."""
    if not given:
        raise InvalidInputError("the request has no frames")
    name, advice = policy.model.name, "set `first` if it began with the first one, or use a stream"
    if policy.recurrent and not first:
        raise InvalidInputError(
            f"{name} remembers its whole episode, so it needs every step of that: {advice}"
        )
    if policy.recurrent and given > MAX_REPLAYED:
        raise LimitError(f"a call can replay {MAX_REPLAYED:,} steps at most: use a stream")
    if given < policy.history and not first:
        raise InvalidInputError(
            f"{name} reads the last {policy.history} frames of an episode, but got {given}: give "
            f"more, {advice}"
        )
    return given if policy.recurrent else min(given, policy.history)
