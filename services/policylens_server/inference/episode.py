"""One caller's episode: its history, and a decision for each new observation."""

import asyncio
from collections.abc import Sequence

from policylens.v1.inference_pb2 import ExplainOptions, Explanation, Frame
from policylens.v1.models_pb2 import Model
from policylens_common.constants import MAX_HISTORY
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.behaviour import LiveReplier
from policylens_server.inference.replies import Replier
from policylens_server.models.contract import Decision
from policylens_server.policies.sct.policy import Memory, Turn
from policylens_server.policies.states import Observation, read_observation

MAX_REPLAYED = 1024  # observations that a stateless call takes a recurrent policy through
FORGOTTEN = (
    f"only the last {MAX_HISTORY} frames were sent, but this policy remembers the whole episode: "
    "use a stream"
)


class Episode:
    def __init__(self, batcher: Batcher) -> None:
        self.batcher = batcher
        self.observation: Observation | None = None
        self.memory: Memory | None = None

    async def advance(self, observation: Observation, new_episode: bool = False) -> Decision:
        """If this fails, the history stays as it was."""
        turn = Turn(None if new_episode else self.memory, observation)
        self.memory, decision = await self.batcher.submit(turn)
        self.observation = observation
        return decision

    async def explain(self, decision: Decision, replier: Replier, reply: Explanation) -> None:
        assert self.observation is not None
        if replier.is_slow:
            await asyncio.to_thread(replier.fill, reply, self.observation, self.memory, decision)
        else:
            replier.fill(reply, self.observation, self.memory, decision)


def read_history(frames: Sequence[Frame], model: Model) -> list[Observation]:
    """Those of a stateless call's frames that the model reads."""
    if not frames:
        raise InvalidInputError("the request has no frames")
    first = max(0, len(frames) - model.history)
    if model.imported.recurrent:  # all that were sent: the SDK leaves old frames empty
        first = next((i for i, frame in enumerate(frames) if frame.WhichOneof("image")), first)
        if len(frames) - first > MAX_REPLAYED:
            raise LimitError(f"a call can replay {MAX_REPLAYED:,} steps at most: use a stream")
    history: list[Observation] = []
    for index in range(first, len(frames)):
        try:
            if frames[index].HasField("delta"):
                raise InvalidInputError("a delta needs a stream")
            history.append(
                read_observation(frames[index], model, 0, history[-1] if history else None)
            )
        except InvalidInputError as error:
            raise InvalidInputError(f"frames[{index}]: {error}") from None
    return history


async def explain_once(
    batcher: Batcher,
    history: Sequence[Observation],
    options: ExplainOptions,
    given: int = 0,
    live: bool = True,
) -> Explanation:
    """The decision on the last of `history`, reached just as a stream would reach it.

    `given` is how many frames the caller had, of which `history` is those that were read.
    """
    episode, reply = Episode(batcher), Explanation()
    replier = (LiveReplier if live else Replier)(batcher.engine, options)
    for observation in history[:-1]:
        episode.memory = await batcher.remember(Turn(episode.memory, observation))
    decision = await episode.advance(history[-1])
    if given > len(history) and replier.model.imported.recurrent:
        decision = decision._replace(warnings=(*decision.warnings, FORGOTTEN))
    await episode.explain(decision, replier, reply)
    return reply
