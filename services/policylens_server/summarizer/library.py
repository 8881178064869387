"""The traces, specs and summaries in the store. Every method blocks."""

from pathlib import Path, PurePosixPath

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.summary_pb2 import GraphNode, PredicateSpec, Summary
from policylens_server.caps.locate import check_summary
from policylens_server.caps.messages import action_messages, feature_messages
from policylens_server.caps.spec import check_spec_alone, read_spec
from policylens_server.errors import AlreadyExistsError, InvalidInputError
from policylens_server.storage.collection import Collection, new_id
from policylens_server.storage.store import Store
from policylens_server.traces import stored
from policylens_server.traces.read import Columns, read_trace
from policylens_server.traces.trace import Ending, Trace

STEPS, SUMMARY, REQUEST_ID = "steps.npz", "summary.pb", "request_id"
SIGNALS = ("rewards", "values", "probabilities", "q_values")
MAX_DISPLAY_NAME = 200


class Library:
    def __init__(self, store: Store) -> None:
        self.traces = Collection(store, "traces", "trace", api.Trace)
        self.specs = Collection(store, "predicateSpecs", "predicate spec", PredicateSpec)
        self.summaries = Collection(store, "summaries", "summary", Summary)

    def add_trace(self, request: api.UploadTraceRequest, path: Path) -> api.Trace:
        trace = read_trace(path, request.filename, _columns(request.columns))
        identifier = new_id(request.request_id)
        resource = api.Trace(
            name=self.traces.name(identifier),
            display_name=PurePosixPath(request.filename).name[:MAX_DISPLAY_NAME],
            step_count=len(trace.actions),
            episode_count=int((trace.endings != Ending.CONTINUES).sum()),
            features=feature_messages(trace.features),
            actions=action_messages(trace.action_table),
            signals=[name for name in SIGNALS if getattr(trace, name) is not None],
            notes=trace.notes,
        )
        resource.create_time.GetCurrentTime()
        self.traces.create(identifier, resource, {STEPS: stored.to_bytes(trace)})
        return self.traces.get(identifier)

    def trace(self, name: str) -> api.Trace:
        return self.traces.get(self.traces.id(name))

    def steps(self, name: str) -> Trace:
        return stored.from_bytes(self.traces.read(self.traces.id(name), STEPS))

    def add_spec(self, request: api.CreatePredicateSpecRequest) -> PredicateSpec:
        identifier = self.specs.id(request.predicate_spec_id)
        given = self.spec(request.predicates)
        if not given.groups and not given.actions:
            raise InvalidInputError("the predicate spec is empty")
        spec = PredicateSpec(
            name=self.specs.name(identifier), actions=given.actions, groups=given.groups
        )
        mark = request.request_id.encode()
        created = self.specs.create(identifier, spec, {REQUEST_ID: mark})
        if not created and not (mark and self.specs.read(identifier, REQUEST_ID) == mark):
            raise AlreadyExistsError(f"there is a predicate spec {identifier!r}; delete it first")
        return self.specs.get(identifier)

    def spec(self, source: api.PredicateSource) -> PredicateSpec:
        """An empty one if the source is."""
        if source.HasField("yaml"):
            return read_spec(source.yaml)
        if source.HasField("name"):
            return self.specs.get(self.specs.id(source.name))
        check_spec_alone(source.spec)
        return source.spec

    def add_summary(self, identifier: str, summary: Summary) -> str:
        summary.name = self.summaries.name(identifier)
        summary.create_time.GetCurrentTime()
        brief = Summary()
        brief.CopyFrom(summary)
        del brief.features[:], brief.nodes[:], brief.edges[:], brief.tree[:], brief.sizes[:]
        brief.nodes.extend(GraphNode(id=node.id, label=node.label) for node in summary.nodes)
        self.summaries.create(identifier, brief, {SUMMARY: summary.SerializeToString()})
        return summary.name

    def summary(self, name: str) -> Summary:
        return Summary.FromString(self.summaries.read(self.summaries.id(name), SUMMARY))

    def summary_in(self, request: api.RenderSummaryRequest | api.LocateRequest) -> Summary:
        summary = request.summary if request.HasField("summary") else self.summary(request.name)
        check_summary(summary)
        return summary


def _columns(message: api.TraceColumns) -> Columns:
    given = {field.name: value for field, value in message.ListFields()}
    lists = {name: tuple(v) for name, v in given.items() if not isinstance(v, str | int)}
    given.update(lists)
    return Columns(**given)
