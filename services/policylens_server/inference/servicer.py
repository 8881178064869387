"""InferenceService."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc

from policylens.kserve import open_inference_pb2
from policylens.kserve.open_inference_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from policylens.v1 import inference_pb2 as api
from policylens.v1.audit_pb2 import AuditRequest, AuditResponse
from policylens.v1.inference_pb2_grpc import (
    InferenceServiceServicer,
    add_InferenceServiceServicer_to_server,
)
from policylens.v1.reliance_pb2 import (
    RelianceRequest,
    RelianceResponse,
    RenderRelianceRequest,
    RenderRelianceResponse,
)
from policylens_server.errors import InvalidInputError, RefusedError
from policylens_server.inference.audit import run_audit
from policylens_server.inference.behaviour import LiveReplier
from policylens_server.inference.capacity import Capacity
from policylens_server.inference.decoding import decoding
from policylens_server.inference.episode import Episode, explain_once, read_history
from policylens_server.inference.kserve import KServeServicer
from policylens_server.inference.many import open_games
from policylens_server.inference.model_cache import ModelCache
from policylens_server.inference.read_episode import read_episode
from policylens_server.inference.recorded import explain_recorded
from policylens_server.inference.recording import StreamRecorder, StreamRecorders
from policylens_server.inference.reliance import run_reliance
from policylens_server.inference.render_episode import render_episode
from policylens_server.inference.what_if import what_if
from policylens_server.policies.states import read_observation
from policylens_server.render.reliance_page import reliance_page
from policylens_server.rpc.host import Host
from policylens_server.rpc.transfer import next_message, receive
from policylens_server.statuses import status_of
from policylens_server.telemetry import metrics
from policylens_server.threads import ThreadPool

# Batches, audits and videos share these threads, and wait their turn.
LONG_CALL_THREADS = 4
# Each open one holds memory, whether it is running or waiting.
MAX_BATCHES, MAX_AUDITS, MAX_VIDEOS = 32, 4, 32


def mount(host: Host) -> None:
    servicer = InferenceServicer(host)
    host.mount(add_InferenceServiceServicer_to_server, servicer, api.DESCRIPTOR)
    kserve = KServeServicer(servicer.cache, servicer.capacity)
    host.mount(add_GRPCInferenceServiceServicer_to_server, kserve, open_inference_pb2.DESCRIPTOR)
    host.keep_running(servicer.cache.tidy)


class InferenceServicer(InferenceServiceServicer):
    def __init__(self, host: Host) -> None:
        self.host = host
        self.cache = ModelCache(host)
        self.capacity = Capacity(host.settings.max_inference_calls, "open streams and calls")
        self.recorders = StreamRecorders(host.store)
        self.threads = ThreadPool(LONG_CALL_THREADS)
        self.batches = Capacity(MAX_BATCHES, "batches at once")
        self.audits = Capacity(MAX_AUDITS, "audits and reliance reports at once")
        self.videos = Capacity(MAX_VIDEOS, "videos at once")

    async def Explain(self, request: api.ExplainRequest, context: object) -> api.Explanation:
        with self.capacity:
            batcher = await self.cache.get(request.model)
            model = batcher.engine.model
            history = await decoding(request.frames, read_history, request.frames, model)
            return await explain_once(batcher, history, request.options, len(request.frames))

    async def StreamExplain(self, _: object, context: Any) -> None:  # type: ignore[override]
        # Reading and writing through the context skips two layers of generators for each frame.
        # One request is read at a time, so a slow reader holds up only itself.
        with self.capacity:
            request = await context.read()
            if request is grpc.aio.EOF:
                return
            batcher, recorder = await self.cache.get(request.model), None
            if request.HasField("record"):
                recorder = self.recorders.open(batcher.engine, request.record)
            try:
                await _answer_stream(request, context, Episode(batcher), recorder)
            finally:
                if recorder:
                    recorder.close()

    async def StreamMany(self, _: object, context: Any) -> None:  # type: ignore[override]
        request = await context.read()
        if request is grpc.aio.EOF:
            return
        if request.games < 1:
            raise InvalidInputError(f"games must be 1 or more, not {request.games}")
        with self.capacity.several(request.games):
            batcher = await self.cache.get(request.model)
            games, sequence = await asyncio.to_thread(open_games, batcher, request), 0
            while request is not grpc.aio.EOF:
                started, reply = time.perf_counter(), api.StreamManyResponse(sequence=sequence)
                try:
                    await games.answer(request, reply.explanations)
                except RefusedError as error:
                    reply.error.CopyFrom(status_of(error))
                metrics.FRAME_SECONDS.observe(time.perf_counter() - started)
                await context.write(reply)
                request, sequence = await context.read(), sequence + 1

    async def BatchExplain(
        self, request: api.BatchExplainRequest, context: object
    ) -> api.BatchExplainResponse:
        with self.batches:
            engine = (await self.cache.get(request.model)).engine
            return await self.threads.run(explain_recorded, engine, request)

    async def WhatIf(self, request: api.WhatIfRequest, context: object) -> api.WhatIfResponse:
        with self.capacity:
            return await what_if(await self.cache.get(request.model), request)

    async def Audit(self, request: AuditRequest, context: object) -> AsyncIterator[AuditResponse]:
        with self.audits:
            news = run_audit(self.host, (await self.cache.get(request.model)).engine, request)
            while (reply := await self.threads.run(lambda: next(news, None))) is not None:
                yield reply

    async def Reliance(
        self, request_iterator: AsyncIterator[RelianceRequest], context: object
    ) -> AsyncIterator[RelianceResponse]:
        limit = self.host.settings.max_upload_bytes
        async with receive(request_iterator, limit, optional=True) as (request, upload):
            with self.audits:
                engine = (await self.cache.get(request.model)).engine
                news = run_reliance(self.host, engine, request, upload)
                while (reply := await self.threads.run(lambda: next(news, None))) is not None:
                    yield reply

    def RenderReliance(
        self, request: RenderRelianceRequest, context: object
    ) -> RenderRelianceResponse:
        return RenderRelianceResponse(html=reliance_page(request.report).encode())

    async def ReadEpisode(
        self, request_iterator: AsyncIterator[api.ReadEpisodeRequest], context: object
    ) -> api.ReadEpisodeResponse:
        limit = self.host.settings.max_upload_bytes
        async with receive(request_iterator, limit, optional=True) as (request, upload):
            return await self.threads.run(read_episode, self.host, request, upload)

    async def RenderEpisode(
        self, request_iterator: AsyncIterator[api.RenderEpisodeRequest], context: object
    ) -> AsyncIterator[api.RenderEpisodeResponse]:
        requests = aiter(request_iterator)
        first = await next_message(requests)
        if first is None or not first.HasField("header"):
            raise InvalidInputError("the first message must be the header")
        with self.videos:
            model = await self.threads.run(self.host.models.get, first.header.model)
            async for reply in render_episode(model, first.header, requests, self.threads):
                yield reply


async def _answer_stream(
    request: Any,
    context: Any,
    episode: Episode,
    recorder: StreamRecorder | None,
) -> None:
    """From the first `request` on, until the caller ends the stream."""
    engine, sequence = episode.batcher.engine, 0
    replier = LiveReplier(engine, api.ExplainOptions())
    while request is not grpc.aio.EOF:
        started = time.perf_counter()
        reply = api.StreamExplainResponse(sequence=sequence, model_version=engine.model.version)
        try:
            if recorder and request.HasField("outcome"):
                recorder.report(request.outcome)
            if request.HasField("options"):
                replier = LiveReplier(engine, request.options)
            if not request.finish_recording:
                arguments = request.frame, engine.model, sequence, episode.observation
                observation = await decoding([request.frame], read_observation, *arguments)
                decision = await episode.advance(observation, request.new_episode)
                await episode.explain(decision, replier, reply.explanation)
                if recorder:
                    step = observation, episode.memory, decision, replier.chosen
                    recorder.add(*step, request.new_episode)
            elif recorder:
                reply.trace = await recorder.finish()
            else:
                raise InvalidInputError("the stream's first message did not ask for a recording")
        except RefusedError as error:
            reply.error.CopyFrom(status_of(error))
        if not request.finish_recording:
            metrics.FRAME_SECONDS.observe(time.perf_counter() - started)
        await context.write(reply)
        request, sequence = await context.read(), sequence + 1
