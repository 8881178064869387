"""Calls of ModelService. A model is named `pong`, or `pong@2` to pin a version."""

from functools import cached_property

from policylens.connection import Connection, FilePath, all_pages, upload_parts
from policylens.v1 import models_pb2 as api
from policylens.v1.models_pb2_grpc import ModelServiceStub


class ModelCalls(Connection):
    @cached_property
    def _models(self) -> ModelServiceStub:
        return ModelServiceStub(self.channel)

    def get_model(self, name: str) -> api.Model:
        return self._models.GetModel(api.GetModelRequest(name=name))

    def list_models(self) -> list[api.Model]:
        """Every version of every model."""
        models = all_pages(self._models.ListModels, api.ListModelsRequest(), "models")
        return sorted(models, key=lambda model: (model.name, model.version))

    def delete_model(self, name: str) -> None:
        """Deletes the pinned version, or else all of them."""
        self._models.DeleteModel(api.DeleteModelRequest(name=name))

    def download_model(self, name: str, file: str = "model.onnx") -> bytes:
        replies = self._models.DownloadModel(api.DownloadModelRequest(name=name, file=file))
        return b"".join(reply.chunk for reply in replies)

    def upload_model(self, path: FilePath, name: str, *, request_id: str = "") -> api.Model:
        parts = upload_parts(api.UploadModelRequest, path, model_id=name, request_id=request_id)
        return self._models.UploadModel(parts)


def pinned(model: api.Model) -> str:
    """The name of exactly this version."""
    return f"{model.name}@{model.version}"
