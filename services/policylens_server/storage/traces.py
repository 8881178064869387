"""Where traces are kept."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.models_pb2 import Model
from policylens_server.analysis.messages import action_messages, feature_messages
from policylens_server.errors import NotFoundError
from policylens_server.storage import parts
from policylens_server.storage.recorded_rows import to_trace
from policylens_server.storage.renamable import MAX_DISPLAY_NAME, Renamable
from policylens_server.storage.store import Store
from policylens_server.traces import stored
from policylens_server.traces.trace import ColumnUse, Ending, Trace

STEPS = "steps.npz"  # as `traces.stored` writes it
KEPT_FILE = "upload"  # the user's own, if they asked for it to be kept
MODEL = "model.pb"  # until a recording ends, it has this and `parts` of rows instead
UNFINISHED = "The recording has not ended, or its server was killed. These are its steps so far."
SIGNALS = ("rewards", "values", "probabilities", "q_values")


class TraceCollection(Renamable[api.Trace]):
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


def column_messages(columns: Iterable[ColumnUse]) -> list[api.TraceColumn]:
    return [api.TraceColumn(**vars(column)) for column in columns]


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
        columns=column_messages(trace.columns),
    )
    resource.create_time.GetCurrentTime()
    return resource
