"""The traces, specs, reports and models in the store. Every method blocks."""

import copy
from contextlib import suppress
from pathlib import Path, PurePosixPath

from google.protobuf.message import Message

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.check_pb2 import Check
from policylens.v1.diagnosis_pb2 import Diagnosis
from policylens.v1.summary_pb2 import Comparison, PredicateSpec, Summary
from policylens_server.analysis.caps.locate import check_summary
from policylens_server.analysis.spec import check_spec_alone, read_spec, write_spec
from policylens_server.errors import (
    AlreadyExistsError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
)
from policylens_server.models.registry import ModelRegistry
from policylens_server.rpc.trace_input import columns_of
from policylens_server.scratch import needing_room, scratch_folder
from policylens_server.storage.collection import Collection, checksum
from policylens_server.storage.pages import MAX_PAGE_BYTES, page
from policylens_server.storage.receipts import take_receipt
from policylens_server.storage.renamable import Renamable
from policylens_server.storage.store import Store
from policylens_server.storage.traces import KEPT_FILE, STEPS, describe_trace, trace_collection
from policylens_server.summarizer.reports import Reports
from policylens_server.traces import stored
from policylens_server.traces.read import convert_trace

REQUEST_ID = "request_id"


class Library:
    def __init__(self, store: Store, models: ModelRegistry) -> None:
        self.models = models
        self.traces = trace_collection(store)
        self.specs = Collection(store, "predicateSpecs", "predicate spec", PredicateSpec)
        self.summaries = Reports(store, "summaries", "summary", Summary)
        self.diagnoses = Reports(store, "diagnoses", "diagnosis", Diagnosis)
        self.comparisons = Reports(store, "comparisons", "comparison", Comparison)
        self.checks = Reports(store, "checks", "check", Check)

    def add_trace(self, request: api.UploadTraceRequest, path: Path) -> api.Trace:
        with needing_room("keep the trace"), scratch_folder() as folder:
            steps = folder / STEPS
            convert_trace(path, request.filename, columns_of(request.columns), steps)
            resource = describe_trace(
                stored.load(steps, outline=True), PurePosixPath(request.filename).name
            )
            # By the file, since a later release may store the same file differently.
            resource.checksum = checksum(path)
            asked = resource.checksum.encode() + request.columns.SerializeToString(
                deterministic=True
            )
            files = {STEPS: steps}
            if request.keep_file:
                resource.kept_file, files[KEPT_FILE] = (
                    PurePosixPath(request.filename).name[-255:],
                    path,
                )
            return self.traces.add(resource, files, request.request_id, asked)

    def reread_trace(self, request: api.RereadTraceRequest) -> api.Trace:
        trace = self.trace(request.name)
        if not trace.kept_file:
            raise PreconditionError(f"the file of {trace.name} was not kept: upload it again")
        again = api.UploadTraceRequest(
            filename=trace.kept_file, columns=request.columns, keep_file=True
        )
        with needing_room("open the trace"), scratch_folder() as folder:
            self.traces.download(self.traces.id(trace.name), KEPT_FILE, folder / KEPT_FILE)
            return self.add_trace(again, folder / KEPT_FILE)

    def trace(self, name: str) -> api.Trace:
        return self.traces.get(self.traces.id(name))

    def rename(self, name: str, display_name: str) -> None:
        named = {one.prefix: one for one in vars(self).values() if isinstance(one, Renamable)}
        if (collection := named.get(name.partition("/")[0])) is None:
            raise InvalidInputError(f"the name must start with one of {'/, '.join(named)}/")
        collection.rename(collection.id(name), display_name)

    def trace_page(self, size: int, token: str) -> tuple[list[api.Trace], str]:
        def listed(identifier: str) -> api.Trace:
            trace = self.traces.get(identifier)
            del trace.columns[:]
            if trace.ByteSize() > MAX_PAGE_BYTES:  # it would overfill even a page of its own
                for feature in trace.features:
                    del feature.categories[:]
                trace.notes.append("Its categories are too many to list: GetTrace has them.")
            return trace

        return page(self.traces.ids(), listed, size, token)

    def fingerprint(self, request: Message, *trace_fields: str) -> bytes:
        """What a retry of `request` has in common with it. Traces count by their content, since a
        client that retries may have uploaded its file again.
        """
        twin = copy.copy(request)
        for field in trace_fields:
            if name := getattr(request, field):
                setattr(twin, field, self.traces.files(self.traces.id(name)).get(STEPS, name))
        return twin.SerializeToString(deterministic=True)

    def add_spec(self, request: api.CreatePredicateSpecRequest) -> PredicateSpec:
        identifier = self.specs.id(request.predicate_spec_id)
        given = self.spec(request.predicates)
        if not (given.groups or given.actions or given.features):
            raise InvalidInputError("the predicate spec is empty")
        spec = copy.copy(given)
        spec.name = self.specs.name(identifier)
        asked = spec.SerializeToString(deterministic=True)
        receipt = take_receipt(self.specs.store, self.specs.prefix, request.request_id, asked)
        while not self.specs.create(
            identifier, spec, {REQUEST_ID: receipt.token.encode()}, receipt
        ):
            with suppress(NotFoundError):  # deleted since, so the id is free again
                earlier, mark = self.specs.get(identifier), self.specs.read(identifier, REQUEST_ID)
                if mark.decode() == receipt.token and earlier == spec:
                    break
                raise AlreadyExistsError(
                    f"there is a predicate spec {identifier!r}; delete it first"
                )
        return spec

    def spec(self, source: api.PredicateSource) -> PredicateSpec:
        """An empty one if the source is."""
        if source.HasField("yaml"):
            return read_spec(source.yaml)
        if source.HasField("name"):
            return self.specs.get(self.specs.id(source.name))
        check_spec_alone(source.spec)
        return source.spec

    def summary_in(self, request: api.RenderSummaryRequest | api.LocateRequest) -> Summary:
        given = request.HasField("summary")
        summary = request.summary if given else self.summaries.whole(request.name)
        check_summary(summary)
        return summary


def settle_predicates(source: api.PredicateSource, spec: PredicateSpec) -> None:
    """Puts `spec` in a job's request, with the text to offer again: the caller's own, if it can."""
    text = source.yaml.decode("utf-8-sig", errors="replace")
    if not text or "\ufffd" in text:
        text = write_spec(spec) if spec.ByteSize() else ""
    source.CopyFrom(api.PredicateSource(spec=spec, text=text))
