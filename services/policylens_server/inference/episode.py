"""One caller's game, as a stream or a stateless call plays it."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from policylens.v1.inference_pb2 import Explanation, Frame, WhatIfRequest, WhatIfResponse
from policylens_common.constants import MAX_HISTORY
from policylens_server.errors import InvalidInputError, LimitError, naming
from policylens_server.inference.answers import Answers, Question
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.replies import SLOW, write_one
from policylens_server.models.contract import Flags, Observation
from policylens_server.policies.games import Bookmark, Games
from policylens_server.policies.policy import Detail, Policy

MAX_REPLAYED = 1024  # observations that a stateless call takes a recurrent policy through
FORGOTTEN = (
    f"only the last {MAX_HISTORY} frames were sent, but this policy remembers the whole episode: "
    "use a stream"
)
Result = TypeVar("Result")


class PastStep(NamedTuple):
    before: Bookmark
    observation: Observation
    allowed: Flags


class Episode:
    def __init__(self, batcher: Batcher) -> None:
        self.batcher, self.games = batcher, Games(batcher.policy)
        self._recent: deque[PastStep] = deque(maxlen=batcher.policy.window)  # for a what-if

    async def advance(self, frame: Frame, sequence: int, detail: Detail) -> None:
        """If this fails, the history stays as it was."""
        games = self.games
        await off_loop_if(frame.HasField("png"), partial(games.read, frame, sequence))
        step = PastStep(games.bookmark(), games.reader.observations[0].copy(), games.allowed)
        await self.batcher.step(games, detail)
        games.raise_refusal()
        self._recent.append(step)

    async def replay(self, frames: Sequence[Frame], detail: Detail) -> None:
        """Those of a stateless call's frames that the model reads."""
        for index in range(_first_read(self.games.policy, frames), len(frames)):
            with naming(f"frames[{index}]"):
                if frames[index].HasField("delta"):
                    raise InvalidInputError("a delta needs a stream")
                last = index == len(frames) - 1
                await self.advance(frames[index], index, detail if last else Detail.MEMORY)

    async def explain(self, question: Question, reply: Explanation) -> Answers:
        """Of the last step."""
        return await _explain(question, self.games, reply)

    async def what_if(self, change: WhatIfRequest, reply: WhatIfResponse) -> None:
        """Takes the last steps again from the memory before them: as they were, and changed."""
        policy, options = self.games.policy, change.options
        start = self._recent[0].before
        actual, imagined = Games(policy, 1, start), Games(policy, 1, start)
        question = Question(policy, options, live=False)
        for step in self._recent:
            detail = question.detail if step is self._recent[-1] else Detail.ACTION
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


def _first_read(policy: Policy, frames: Sequence[Frame]) -> int:
    if not frames:
        raise InvalidInputError("the request has no frames")
    first = max(0, len(frames) - policy.history)
    if policy.recurrent:  # all that were sent: the SDK leaves old frames empty
        first = next((i for i, frame in enumerate(frames) if frame.WhichOneof("image")), first)
        if len(frames) - first > MAX_REPLAYED:
            raise LimitError(f"a call can replay {MAX_REPLAYED:,} steps at most: use a stream")
    return first
