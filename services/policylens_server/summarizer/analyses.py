"""The work that reads whole traces, in the form that `Analyzer.run` takes."""

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.diagnosis_pb2 import Diagnosis
from policylens.v1.summary_pb2 import Comparison, PredicateSpec, SpecReport, Summary
from policylens_server.analysis.caps.suggest_spec import suggest_spec
from policylens_server.analysis.caps.summarize import SummaryOptions, summarize
from policylens_server.analysis.compare.compare import REGIONS, compare
from policylens_server.analysis.diagnosis.diagnose import diagnose
from policylens_server.analysis.predicates import check_spec
from policylens_server.child import ProgressCallback
from policylens_server.traces.align import align
from policylens_server.traces.trace import Trace


def summary_of(
    request: api.CreateSummaryRequest, traces: list[Trace], progress: ProgressCallback
) -> Summary:
    """`traces` are the trace and, if there is one, its holdout."""
    holdout = traces[1] if request.holdout else None
    return summarize(traces[0], request.predicates.spec, holdout, options_of(request), progress)


def options_of(request: api.CreateSummaryRequest) -> SummaryOptions:
    discount = request.discount if request.HasField("discount") else SummaryOptions.discount
    return SummaryOptions(
        request.method,
        request.node_count,
        request.height,
        discount,
        request.predicates_only,
        request.action_part,
    )


def diagnosis_of(
    request: api.CreateDiagnosisRequest, traces: list[Trace], progress: ProgressCallback
) -> Diagnosis:
    return diagnose(traces[0], request.predicates.spec, request.failed, progress)


def check_holdout(_: Empty, traces: list[Trace], progress: ProgressCallback) -> Empty:
    align(traces[1], traces[0])
    return Empty()


def comparison_of(
    request: api.CompareTracesRequest, traces: list[Trace], progress: ProgressCallback
) -> Comparison:
    first, second = traces
    return compare(
        first, second, request.predicates.spec, request.region_count or REGIONS, request.failed
    )


def suggested_spec(_: Empty, traces: list[Trace], progress: ProgressCallback) -> PredicateSpec:
    return suggest_spec(traces[0])


def spec_report(spec: PredicateSpec, traces: list[Trace], progress: ProgressCallback) -> SpecReport:
    return check_spec(spec, traces[0])
