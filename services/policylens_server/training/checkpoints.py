"""A training job's checkpoints. They live under the job, and are deleted with it."""

import logging
from dataclasses import dataclass

from google.protobuf.wrappers_pb2 import Int64Value

from policylens_server.errors import CorruptDataError
from policylens_server.models.registry import CURVE
from policylens_server.storage.collection import Collection
from policylens_server.storage.store import Store
from policylens_server.training import curves

log = logging.getLogger(__name__)
STATE = "state.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    state: bytes
    curve: curves.Curve


class Checkpoints:
    def __init__(self, store: Store, job: str) -> None:
        self.collection = Collection(store, f"jobs/{job}/checkpoints", "checkpoint", Int64Value)

    def exist(self) -> bool:
        return bool(self.collection.ids())

    def latest(self) -> Checkpoint | None:
        for identifier in reversed(self.collection.ids()):
            try:
                curve = curves.from_csv(self.collection.read(identifier, CURVE))
                return Checkpoint(self.collection.read(identifier, STATE), curve)
            except CorruptDataError as error:
                log.error("passing over a checkpoint: %s", error)
        return None

    def save(self, attempt: int, steps: int, checkpoint: Checkpoint) -> None:
        # Ids sort by attempt first, so a worker that has lost the job cannot overwrite its heir.
        contents = {STATE: checkpoint.state, CURVE: curves.to_csv(checkpoint.curve)}
        self.collection.create(f"{attempt:06}-{steps:012}", Int64Value(value=steps), contents)
        for older in self.collection.ids()[:-2]:  # the one before stays for whoever is reading it
            self.collection.delete(older)
