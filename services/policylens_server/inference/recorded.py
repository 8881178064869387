"""Explains each frame of a recorded episode."""

from policylens.v1.inference_pb2 import BatchExplainRequest, BatchExplainResponse
from policylens_server.errors import InvalidInputError, LimitError, naming
from policylens_server.inference.answers import Question
from policylens_server.inference.replies import write_one
from policylens_server.policies.games import Games
from policylens_server.policies.policy import Detail, Policy

MAX_FRAMES = 1024


def explain_recorded(policy: Policy, request: BatchExplainRequest) -> BatchExplainResponse:
    count = len(request.frames)
    if count > MAX_FRAMES:
        raise LimitError(f"the request has {count:,} frames; the limit is {MAX_FRAMES:,}")
    if not 0 <= request.lead_in < count:
        raise InvalidInputError("the request has no frames to explain after its lead_in")
    question = Question(policy, request.options)
    games = Games(policy)
    reply = BatchExplainResponse()
    for index, frame in enumerate(request.frames):
        with naming(f"frames[{index}]"):
            games.read(frame, index)
            if index < request.lead_in:
                games.step(Detail.MEMORY).raise_refusal()
            else:
                write_one(question, games.step(question.detail), reply.explanations.add())
    return reply
