"""Where traces are kept."""

from policylens.v1 import summarizer_pb2 as api
from policylens_server.analysis.messages import action_messages, feature_messages
from policylens_server.storage.collection import Collection
from policylens_server.storage.store import Store
from policylens_server.traces.trace import Ending, Trace

STEPS = "steps.npz"  # a trace's one file, as `traces.stored` writes it
SIGNALS = ("rewards", "values", "probabilities", "q_values")
MAX_DISPLAY_NAME = 200


def trace_collection(store: Store) -> Collection[api.Trace]:
    return Collection(store, "traces", "trace", api.Trace)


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
