"""Calls of ModelService. A model is named `pong`, or `pong@2` to pin a version."""

from policylens._connection import Connection, FilePath, all_pages, upload_parts
from policylens.v1 import models_pb2 as api


def get_model(client: Connection, name: str) -> api.Model:
    """A model's description: its actions, concepts, history and files.

    Args:
        name: Such as `pong` for the newest version, or `pong@2`.

    Example:
        >>> client.get_model("pong").actions
    """
    return client._models.GetModel(api.GetModelRequest(name=name))


def list_models(client: Connection) -> list[api.Model]:
    """Every version of every model, by name and then version.

    Example:
        >>> [model.name for model in client.list_models()]
    """
    models = all_pages(client._models.ListModels, api.ListModelsRequest(), "models")
    return sorted(models, key=lambda model: (model.name, model.version))


def delete_model(client: Connection, name: str) -> None:
    """Deletes a model. Bundled ones stay.

    Args:
        name: `lander@1` for one version, or `lander` for all.

    Example:
        >>> client.delete_model("lander@1")
    """
    client._models.DeleteModel(api.DeleteModelRequest(name=name))


def download_model(client: Connection, name: str, file: str = "model.onnx") -> bytes:
    """The bytes of one of a model's files.

    Args:
        name: Such as `pong` or `pong@2`.
        file: One of the model's `files`.

    Example:
        >>> Path("pong.onnx").write_bytes(client.download_model("pong"))
    """
    replies = client._models.DownloadModel(api.DownloadModelRequest(name=name, file=file))
    return b"".join(reply.chunk for reply in replies)


def upload_model(
    client: Connection, path: FilePath, name: str, *, request_id: str = ""
) -> api.Model:
    """Stores a model.

    Args:
        path: An ONNX file that PolicyLens exported. For any other, see `import_policy`.
        name: The model, whose next version it becomes.
        request_id: Makes a repeated call register only one version.

    Example:
        >>> client.upload_model("pong.onnx", "my-pong")
    """
    parts = upload_parts(api.UploadModelRequest, path, model_id=name, request_id=request_id)
    return client._models.UploadModel(parts)


def pinned(model: api.Model) -> str:
    """The name of exactly this version."""
    return f"{model.name}@{model.version}"
