"""Explains each frame of a recorded episode, deciding many frames at a time."""

from policylens.v1.inference_pb2 import BatchExplainRequest, BatchExplainResponse
from policylens_server.cancellation import check_cancelled
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.inference.replies import Replier
from policylens_server.runtime.engine import Engine, Turn
from policylens_server.runtime.screen import read_screen

MAX_FRAMES = 1024


def explain_recorded(engine: Engine, request: BatchExplainRequest) -> BatchExplainResponse:
    count = len(request.frames)
    if count > MAX_FRAMES:
        raise LimitError(f"the request has {count:,} frames; the limit is {MAX_FRAMES:,}")
    if not 0 <= request.lead_in < count:
        raise InvalidInputError("the request has no frames to explain after its lead_in")
    replier, reply = Replier(engine, request.options), BatchExplainResponse()
    screen, memory, screens, memories = None, None, [], []
    for index, frame in enumerate(request.frames):
        check_cancelled()
        try:
            screen = read_screen(frame, engine.grid, index, screen)
        except InvalidInputError as error:
            raise InvalidInputError(f"frames[{index}]: {error}") from None
        (memory,) = engine.remember([Turn(memory, screen)])
        if index >= request.lead_in:
            screens.append(screen)
            memories.append(memory)
        if len(memories) == engine.largest_batch or index == count - 1:
            for shown, decision in zip(screens, engine.decide(memories), strict=True):
                replier.fill(reply.explanations.add(), decision, shown.frame)
            screens, memories = [], []
    return reply
