"""InferenceService."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from google.protobuf.empty_pb2 import Empty

from policylens.kserve import open_inference_pb2
from policylens.kserve.open_inference_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from policylens.v1 import inference_pb2 as api
from policylens.v1.audit_pb2 import AuditRequest, AuditResponse
from policylens.v1.inference_pb2_grpc import (
    InferenceServiceServicer,
    add_InferenceServiceServicer_to_server,
)
from policylens.v1.reliance_pb2 import (
    DeleteRelianceReportRequest,
    GetRelianceReportRequest,
    ListRelianceReportsRequest,
    ListRelianceReportsResponse,
    RelianceReport,
    RelianceRequest,
    RelianceResponse,
    RenderRelianceRequest,
    RenderRelianceResponse,
)
from policylens_server.errors import InvalidInputError
from policylens_server.inference.answers import Question
from policylens_server.inference.audit import run_audit
from policylens_server.inference.capacity import Admission, Capacity
from policylens_server.inference.episode import Episode
from policylens_server.inference.kserve import KServeServicer
from policylens_server.inference.model_cache import ModelCache
from policylens_server.inference.read_episode import read_episode
from policylens_server.inference.recorded import explain_recorded
from policylens_server.inference.recording import StreamRecorders
from policylens_server.inference.reliance import run_reliance
from policylens_server.inference.render_episode import render_episode
from policylens_server.inference.streams import answer_many, answer_stream
from policylens_server.policies.policy import Detail
from policylens_server.render.reliance_page import reliance_page
from policylens_server.rpc.host import Host
from policylens_server.rpc.transfer import next_message, receive
from policylens_server.storage.reliance_reports import RelianceReports
from policylens_server.threads import ThreadPool

# Batches, audits and videos share these threads, and wait their turn.
LONG_CALL_THREADS = 4
# Each open one holds memory, whether it is running or waiting.
MAX_BATCHES, MAX_AUDITS, MAX_VIDEOS = 32, 4, 32


def mount(host: Host) -> None:
    servicer = InferenceServicer(host)
    host.mount(add_InferenceServiceServicer_to_server, servicer, api.DESCRIPTOR)
    kserve = KServeServicer(servicer.cache, servicer.admission)
    host.mount(add_GRPCInferenceServiceServicer_to_server, kserve, open_inference_pb2.DESCRIPTOR)
    host.keep_running(servicer.cache.tidy)
    host.before_exit(servicer.recorders.store_all)


class InferenceServicer(InferenceServiceServicer):
    def __init__(self, host: Host) -> None:
        self.host = host
        self.cache = ModelCache(host)
        self.admission = Admission(host.settings)
        self.recorders = StreamRecorders(host.store)
        self.reliances = RelianceReports(host.store)
        self.threads = ThreadPool(LONG_CALL_THREADS)
        self.batches = Capacity(MAX_BATCHES, "batches at once")
        self.audits = Capacity(MAX_AUDITS, "audits and reliance reports at once")
        self.videos = Capacity(MAX_VIDEOS, "videos at once")

    async def Explain(self, request: api.ExplainRequest, context: object) -> api.Explanation:
        async with self._episode(request.model) as episode:
            question = Question(episode.games.policy, request.options)
            await episode.replay(request.frames, request.first, question.detail)
            await episode.explain(question, reply := api.Explanation())
            return reply

    async def StreamExplain(self, _: object, context: Any) -> None:  # type: ignore[override]
        request = await context.read()
        if request is grpc.aio.EOF:
            return
        async with self._episode(request.model, request.rewind) as episode:
            recorder = None
            if request.HasField("record"):
                recorder = self.recorders.open(episode.games.policy, request.record)
            try:
                await answer_stream(request, context, episode, recorder)
            finally:
                if recorder:
                    recorder.close()

    async def StreamMany(self, _: object, context: Any) -> None:  # type: ignore[override]
        request = await context.read()
        if request is grpc.aio.EOF:
            return
        if request.games < 1:
            raise InvalidInputError(f"games must be 1 or more, not {request.games}")
        with self.admission.calls.several(request.games):
            batcher = await self.cache.get(request.model)
            with self.admission.memory_for(batcher.policy, request.games):
                await answer_many(request, context, batcher)

    async def BatchExplain(
        self, request: api.BatchExplainRequest, context: object
    ) -> api.BatchExplainResponse:
        with self.batches:
            policy = (await self.cache.get(request.model)).policy
            with self.admission.memory_for(policy, 1):
                return await self.threads.run(explain_recorded, policy, request)

    async def WhatIf(self, request: api.WhatIfRequest, context: object) -> api.WhatIfResponse:
        async with self._episode(request.model) as episode:
            await episode.replay(request.frames, request.first, Detail.MEMORY)
            await episode.what_if(request, reply := api.WhatIfResponse())
            return reply

    async def Audit(self, request: AuditRequest, context: object) -> AsyncIterator[AuditResponse]:
        with self.audits:
            news = run_audit(self.host, (await self.cache.get(request.model)).policy, request)
            while (reply := await self.threads.run(lambda: next(news, None))) is not None:
                yield reply

    async def Reliance(
        self, request_iterator: AsyncIterator[RelianceRequest], context: object
    ) -> AsyncIterator[RelianceResponse]:
        limit = self.host.settings.max_upload_bytes
        async with receive(request_iterator, limit, optional=True) as (request, upload):
            with self.audits:
                policy = (await self.cache.get(request.model)).policy
                news = run_reliance(self.host, policy, request, upload)
                while (reply := await self.threads.run(lambda: next(news, None))) is not None:
                    yield reply

    def RenderReliance(
        self, request: RenderRelianceRequest, context: object
    ) -> RenderRelianceResponse:
        return RenderRelianceResponse(html=reliance_page(request.report).encode())

    def GetRelianceReport(
        self, request: GetRelianceReportRequest, context: object
    ) -> RelianceReport:
        return self.reliances.whole(request.name)

    def ListRelianceReports(
        self, request: ListRelianceReportsRequest, context: object
    ) -> ListRelianceReportsResponse:
        found, token = self.reliances.page(request.page_size, request.page_token)
        return ListRelianceReportsResponse(reliance_reports=found, next_page_token=token)

    def DeleteRelianceReport(self, request: DeleteRelianceReportRequest, context: object) -> Empty:
        self.reliances.delete(self.reliances.id(request.name))
        return Empty()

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

    @asynccontextmanager
    async def _episode(self, model: str, rewind: int = 0) -> AsyncIterator[Episode]:
        with self.admission.calls:
            batcher = await self.cache.get(model)
            with self.admission.memory_for(batcher.policy, batcher.policy.window + rewind):
                yield Episode(batcher, rewind)
