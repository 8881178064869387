"""Calls of ModelService. A model is named `pong`, or `pong@2` to pin a version."""

from policylens._connection import Connection, FilePath, all_pages, upload_parts
from policylens.v1 import models_pb2 as api


def get_model(client: Connection, name: str) -> api.Model:
    """The newest version of `name`, or the one that `name@N` pins."""
    return client._models.GetModel(api.GetModelRequest(name=name))


def list_models(client: Connection) -> list[api.Model]:
    """Every version of every model, by name and then version."""
    models = all_pages(client._models.ListModels, api.ListModelsRequest(), "models")
    return sorted(models, key=lambda model: (model.name, model.version))


def delete_model(client: Connection, name: str) -> None:
    """Deletes the version that `name@N` pins, or else all of `name`. Bundled ones stay."""
    client._models.DeleteModel(api.DeleteModelRequest(name=name))


def download_model(client: Connection, name: str, file: str = "model.onnx") -> bytes:
    """The bytes of `file`, which is one of the `files` of the model `name`."""
    replies = client._models.DownloadModel(api.DownloadModelRequest(name=name, file=file))
    return b"".join(reply.chunk for reply in replies)


def upload_model(
    client: Connection, path: FilePath, name: str, *, request_id: str = ""
) -> api.Model:
    """Stores the ONNX file at `path`, exported by PolicyLens, as the next version of `name`.

    A retry with the same `request_id` registers no second version.
    """
    parts = upload_parts(api.UploadModelRequest, path, model_id=name, request_id=request_id)
    return client._models.UploadModel(parts)


def pinned(model: api.Model) -> str:
    """The name of exactly this version."""
    return f"{model.name}@{model.version}"
