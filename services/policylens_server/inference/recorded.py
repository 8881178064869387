"""Explains each frame of a recorded episode, deciding many frames at a time."""

from policylens.v1.inference_pb2 import BatchExplainRequest, BatchExplainResponse
from policylens_server.cancellation import check_cancelled
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.inference.behaviour import LiveReplier
from policylens_server.policies.sct.policy import Engine, Turn
from policylens_server.policies.states import read_observation

MAX_FRAMES = 1024


def explain_recorded(engine: Engine, request: BatchExplainRequest) -> BatchExplainResponse:
    count = len(request.frames)
    if count > MAX_FRAMES:
        raise LimitError(f"the request has {count:,} frames; the limit is {MAX_FRAMES:,}")
    if not 0 <= request.lead_in < count:
        raise InvalidInputError("the request has no frames to explain after its lead_in")
    replier, reply = LiveReplier(engine, request.options), BatchExplainResponse()
    observation, memory, observations, memories = None, None, [], []
    for index, frame in enumerate(request.frames):
        check_cancelled()
        try:
            observation = read_observation(frame, engine.model, index, observation)
            (memory,) = engine.remember([Turn(memory, observation)])
        except InvalidInputError as error:
            raise InvalidInputError(f"frames[{index}]: {error}") from None
        if index >= request.lead_in:
            observations.append(observation)
            memories.append(memory)
        if len(memories) == engine.largest_batch or index == count - 1:
            for step in zip(observations, memories, engine.decide(memories), strict=True):
                replier.fill(reply.explanations.add(), *step)
            observations, memories = [], []
    return reply
