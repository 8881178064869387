"""The config that the training benchmarks start from: a fixed one, so their figures compare."""

from policylens.v1.models_pb2 import Model
from policylens_server.configs.library import parse_config
from policylens_server.models.contract import CONFIG
from policylens_server.models.registry import BUNDLED
from policylens_server.storage.collection import Collection
from policylens_server.storage.store import Store

PONG = parse_config(
    Collection(Store(BUNDLED), "models", "model", Model).read("pong@2", CONFIG).decode()
)
