"""Answers the messages of a stream, from its first `request` until the caller ends it.

Reading and writing through the context skips two layers of generators for each frame. One request
is read at a time, so a slow reader holds up only itself.
"""

import time
from functools import partial
from typing import Any

import grpc

from policylens.v1 import inference_pb2 as api
from policylens_common.constants import OPTIONAL
from policylens_server.errors import InvalidInputError, RefusedError
from policylens_server.inference.answers import Question
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.episode import Episode, off_loop_if
from policylens_server.inference.recording import StreamRecorder
from policylens_server.inference.replies import write_many
from policylens_server.policies.games import Games
from policylens_server.statuses import status_of
from policylens_server.telemetry import metrics


async def answer_stream(
    request: Any, context: Any, episode: Episode, recorder: StreamRecorder | None
) -> None:
    policy, sequence = episode.games.policy, 0
    question = Question(policy, api.ExplainOptions())
    while request is not grpc.aio.EOF:
        started = time.perf_counter()
        reply = api.StreamExplainResponse(sequence=sequence, model_version=policy.model.version)
        try:
            if recorder and request.HasField("outcome"):
                recorder.report(request.outcome)
            if request.HasField("options"):
                question = Question(policy, request.options)
            if request.HasField("what_if"):
                await episode.what_if(request.what_if, reply.what_if, request.steps_back)
            elif not request.finish_recording:
                if request.new_episode:
                    episode.games.restart()
                await episode.advance(request.frame, sequence, question.detail)
                answers = await episode.explain(question, reply.explanation)
                if recorder:
                    recorder.add(answers.moment(), episode.games.first[0])
            elif recorder:
                reply.trace = await recorder.finish()
            else:
                raise InvalidInputError("the stream's first message did not ask for a recording")
        except RefusedError as error:
            reply.error.CopyFrom(status_of(error))
        if request.HasField("frame"):
            metrics.FRAME_SECONDS.observe(time.perf_counter() - started)
        await context.write(reply)
        request, sequence = await context.read(), sequence + 1


async def answer_many(request: Any, context: Any, batcher: Batcher) -> None:
    question, sequence = Question(batcher.policy, request.options), 0
    games = await off_loop_if(True, partial(Games, batcher.policy, request.games))
    slow_to_write = not question.fields.isdisjoint(OPTIONAL)
    while request is not grpc.aio.EOF:
        started, reply = time.perf_counter(), api.StreamManyResponse(sequence=sequence)
        try:
            slow_to_read = not (request.frames.delta or request.HasField("states"))
            await off_loop_if(slow_to_read, partial(games.read_many, request))
            await batcher.step(games, question.detail)
            write = partial(write_many, question, games, reply.explanations)
            await off_loop_if(slow_to_write, write)
        except RefusedError as error:
            reply.error.CopyFrom(status_of(error))
        metrics.FRAME_SECONDS.observe(time.perf_counter() - started)
        await context.write(reply)
        request, sequence = await context.read(), sequence + 1
