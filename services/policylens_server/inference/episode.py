"""One caller's episode: its history, and a decision for each new frame."""

import asyncio
from collections.abc import Sequence

from policylens.patches import Pixels
from policylens.v1.inference_pb2 import ExplainOptions, Explanation, Frame
from policylens_server.errors import InvalidInputError
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.replies import Replier
from policylens_server.models.contract import Decision
from policylens_server.runtime.engine import Engine, Memory, Turn
from policylens_server.runtime.screen import Screen, read_pixels, screen_of


class Episode:
    def __init__(self, batcher: Batcher) -> None:
        self.batcher = batcher
        self.screen: Screen | None = None
        self.memory: Memory | None = None

    async def advance(self, screen: Screen, new_episode: bool = False) -> Decision:
        """If this fails, the history stays as it was."""
        turn = Turn(None if new_episode else self.memory, screen)
        self.memory, decision = await self.batcher.submit(turn)
        self.screen = screen
        return decision

    async def replay(self, frames: Sequence[Pixels]) -> Decision:
        """The decision on the last of `frames`, reached just as a stream would reach it."""
        for frame in frames:
            decision = await self.advance(
                screen_of(frame, self.batcher.engine.grid, 0, self.screen)
            )
        return decision

    async def explain(self, decision: Decision, replier: Replier, reply: Explanation) -> None:
        assert self.screen is not None
        if "overlay" in replier.fields:  # drawing is too slow for the event loop
            await asyncio.to_thread(replier.fill, reply, decision, self.screen.frame)
        else:
            replier.fill(reply, decision, self.screen.frame)


def read_history(frames: Sequence[Frame], engine: Engine) -> list[Pixels]:
    """Those of a stateless call's frames that the model reads."""
    if not frames:
        raise InvalidInputError("the request has no frames")
    history = []
    for index in range(len(frames))[-engine.model.history :]:
        try:
            history.append(read_pixels(frames[index], engine.grid))
        except InvalidInputError as error:
            raise InvalidInputError(f"frames[{index}]: {error}") from None
    return history


async def explain_once(
    batcher: Batcher, frames: Sequence[Pixels], options: ExplainOptions
) -> Explanation:
    episode, replier, reply = Episode(batcher), Replier(batcher.engine, options), Explanation()
    await episode.explain(await episode.replay(frames), replier, reply)
    return reply
