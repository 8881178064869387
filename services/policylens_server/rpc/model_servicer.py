"""ModelService."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import models_pb2 as api
from policylens.v1.models_pb2_grpc import ModelServiceServicer
from policylens_server.child import MAX_CHILDREN
from policylens_server.models.contract import GRAPH
from policylens_server.models.registry import ModelRegistry
from policylens_server.models.upload import MAX_MODEL_BYTES, check_model
from policylens_server.rpc.transfer import chunks, receive
from policylens_server.storage.collection import check_id
from policylens_server.threads import ThreadPool


class ModelServicer(ModelServiceServicer):
    def __init__(self, models: ModelRegistry, max_upload_bytes: int) -> None:
        self.max_upload_bytes = max_upload_bytes
        self.models, self.uploads = models, ThreadPool(MAX_CHILDREN)

    def GetModel(self, request: api.GetModelRequest, context: object) -> api.Model:
        return self.models.get(request.name)

    def ListModels(self, request: api.ListModelsRequest, context: object) -> api.ListModelsResponse:
        models, token = self.models.page(request.page_size, request.page_token)
        return api.ListModelsResponse(models=models, next_page_token=token)

    def DeleteModel(self, request: api.DeleteModelRequest, context: object) -> Empty:
        self.models.delete(request.name)
        return Empty()

    async def DownloadModel(
        self, request: api.DownloadModelRequest, context: object
    ) -> AsyncIterator[api.DownloadModelResponse]:
        _, (content,) = await asyncio.to_thread(
            self.models.load, request.name, request.file or GRAPH
        )
        for chunk in chunks(content):
            yield api.DownloadModelResponse(chunk=chunk)

    async def UploadModel(
        self, request_iterator: AsyncIterator[api.UploadModelRequest], context: object
    ) -> api.Model:
        async with receive(request_iterator, MAX_MODEL_BYTES) as (first, path):
            check_id(first.model_id, "model")
            return await self.uploads.run(self._register, first, path)

    async def ImportPolicy(
        self, request_iterator: AsyncIterator[api.ImportPolicyRequest], context: object
    ) -> api.Model:
        from policylens_server.rpc.policy_import import import_policy  # slow to import

        limit = MAX_MODEL_BYTES + self.max_upload_bytes
        async with receive(request_iterator, limit) as (first, path):
            check_id(first.model_id, "model")
            return await self.uploads.run(import_policy, self.models, first, path)

    async def ReadStates(
        self, request_iterator: AsyncIterator[api.ReadStatesRequest], context: object
    ) -> api.ReadStatesResponse:
        from policylens_server.rpc.trace_sample import read_states  # slow to import

        async with receive(request_iterator, self.max_upload_bytes) as (first, path):
            return await self.uploads.run(read_states, self.models.store, first, path)

    def _register(self, request: api.UploadModelRequest, path: Path) -> api.Model:
        model = check_model(path)
        self.models.check_name(request.model_id, model.environment.id)
        model.request_id = request.request_id
        return self.models.register(request.model_id, model, {GRAPH: path.read_bytes()})
