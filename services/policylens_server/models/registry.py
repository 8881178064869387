"""The registry of models: those in the store, and those that ship with the package."""

import re
from collections.abc import Mapping
from pathlib import Path

from policylens.v1.models_pb2 import Model
from policylens_server.errors import InvalidInputError, NotFoundError, PreconditionError
from policylens_server.jobs.broker import Broker
from policylens_server.storage.collection import Collection, check_id, checksum
from policylens_server.storage.store import Store

BUNDLED = Path(__file__).parents[1] / "bundled"  # laid out as a store
# A model's files. An uploaded one has only its graph.
GRAPH, WEIGHTS, CONFIG, CURVE = "model.onnx", "weights.safetensors", "config.yaml", "curve.csv"
MODELS_CHANGED = "models"  # the topic of the notice


class ModelRegistry:
    """A version's key is `{id}@{version}`. A bundled model is version 1 of its id."""

    def __init__(self, store: Store, broker: Broker) -> None:
        self.broker = broker
        self.stored = Collection(store, "models", "model", Model)
        self.bundled = Collection(Store(BUNDLED), "models", "model", Model)

    def keys(self) -> list[str]:
        return sorted({*self.stored.ids(), *self.bundled.ids()})

    def get(self, name: str) -> Model:
        """The version that `name` pins, or else the newest."""
        key = self._matching(name)[-1]
        return self._collection(key).get(key)

    def read(self, model: Model, file: str) -> bytes:
        return (self.bundled if model.bundled else self.stored).read(key_of(model), file)

    def register(self, identifier: str, model: Model, files: Mapping[str, bytes]) -> Model:
        """Stores `model` as the next version, unless its job has registered one already."""
        model.name = self.stored.name(check_id(identifier, "model"))
        model.files[:], model.checksum = sorted(files), checksum(files[GRAPH])
        model.create_time.GetCurrentTime()
        while True:
            versions = [self._collection(key).get(key) for key in self._versions(identifier)]
            for earlier in versions:
                if model.request_id and earlier.request_id == model.request_id:
                    return earlier
            model.version = versions[-1].version + 1 if versions else 1
            if self.stored.create(key_of(model), model, files):
                self.broker.publish(MODELS_CHANGED)
                return model

    def delete(self, name: str) -> None:
        keys = [key for key in self._matching(name) if self._collection(key) is self.stored]
        if not keys:
            raise PreconditionError(f"model {name!r} is bundled, and cannot be deleted")
        for key in keys:
            self.stored.delete(key)
        self.broker.publish(MODELS_CHANGED)

    def _matching(self, name: str) -> list[str]:
        identifier, pinned, version = name.removeprefix("models/").partition("@")
        keys = self._versions(check_id(identifier, "model"))
        if not keys:
            known = ", ".join(sorted({key.partition("@")[0] for key in self.keys()})[:20])
            raise NotFoundError(f"there is no model {identifier!r}; there are: {known or 'none'}")
        if not pinned:
            return keys
        if not re.fullmatch("[0-9]{1,9}", version):
            raise InvalidInputError(f"{name[:80]!r} has no version number after its @")
        if (key := f"{identifier}@{int(version)}") not in keys:
            raise NotFoundError(f"there is no model {key}; the newest is {keys[-1]}")
        return [key]

    def _versions(self, identifier: str) -> list[str]:
        keys = [key for key in self.keys() if key.partition("@")[0] == identifier]
        return sorted(keys, key=lambda key: int(key.partition("@")[2]))

    def _collection(self, key: str) -> Collection[Model]:
        return self.stored if key in self.stored.ids() else self.bundled


def key_of(model: Model) -> str:
    return f"{model.name.removeprefix('models/')}@{model.version}"
