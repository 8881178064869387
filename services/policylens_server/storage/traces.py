"""Where traces are kept."""

from contextlib import suppress
from pathlib import Path

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.models_pb2 import Model
from policylens_server.analysis.messages import action_messages, feature_messages
from policylens_server.errors import NotFoundError
from policylens_server.storage import parts
from policylens_server.storage.collection import Collection
from policylens_server.storage.recorded_rows import to_trace
from policylens_server.storage.store import Store
from policylens_server.traces import stored
from policylens_server.traces.trace import Ending, Trace

STEPS = "steps.npz"  # a trace's one file, as `traces.stored` writes it
MODEL = "model.pb"  # until a recording ends, it has this and `parts` of rows instead
UNFINISHED = "The recording has not ended, or its server was killed. These are its steps so far."
SIGNALS = ("rewards", "values", "probabilities", "q_values")
MAX_DISPLAY_NAME = 200


class TraceCollection(Collection[api.Trace]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, "traces", "trace", api.Trace)

    def download_steps(self, identifier: str, path: Path) -> None:
        """Of a recording that has not ended, those that have been stored so far."""
        contents: dict[str, bytes] = {}
        while MODEL in (files := self.files(identifier)):
            with suppress(NotFoundError):  # it was merged meanwhile, so the manifest is read again
                for file in files.keys() - contents.keys():
                    contents[file] = self.read(identifier, file)
                rows = parts.joined({file: contents[file] for file in files})
                trace = to_trace(Model.FromString(contents[MODEL]), rows, [UNFINISHED])
                path.write_bytes(stored.to_bytes(trace))
                return
        self.download(identifier, STEPS, path)


def trace_collection(store: Store) -> TraceCollection:
    return TraceCollection(store)


def describe_trace(trace: Trace, display_name: str) -> api.Trace:
    """The resource that lists a trace. An outline of the trace will do."""
    resource = api.Trace(
        display_name=display_name[:MAX_DISPLAY_NAME],
        step_count=len(trace.endings),
        episode_count=int((trace.endings != Ending.CONTINUES).sum()),
        features=feature_messages(trace.features),
        actions=action_messages(trace.action_table),
        signals=[name for name in SIGNALS if getattr(trace, name) is not None],
        notes=trace.notes,
    )
    resource.create_time.GetCurrentTime()
    return resource
