"""Where traces are kept."""

from policylens.v1.summarizer_pb2 import Trace
from policylens_server.storage.collection import Collection
from policylens_server.storage.store import Store

STEPS = "steps.npz"  # a trace's one file, as `traces.stored` writes it


def trace_collection(store: Store) -> Collection[Trace]:
    return Collection(store, "traces", "trace", Trace)
