"""Summaries and diagnoses as jobs. Submitting one refuses what running it would refuse."""

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.diagnosis_pb2 import Diagnosis
from policylens.v1.jobs_pb2 import Job
from policylens.v1.summary_pb2 import PredicateSpec, Summary
from policylens_server.analysis.caps.summarize import check_request
from policylens_server.analysis.diagnosis.diagnose import check_diagnosis
from policylens_server.analysis.messages import features_of
from policylens_server.errors import InvalidInputError
from policylens_server.jobs.records import Jobs
from policylens_server.jobs.worker import Attempt
from policylens_server.models.registry import key_of
from policylens_server.storage.renamable import MAX_DISPLAY_NAME
from policylens_server.summarizer import analyses
from policylens_server.summarizer.analyzer import Analyzer
from policylens_server.summarizer.library import Library, settle_predicates
from policylens_server.summarizer.models import allowed_model, check_takes_states, words_of


def submit_summary(jobs: Jobs, analyzer: Analyzer, request: api.CreateSummaryRequest) -> Job:
    library = analyzer.library
    trace, spec = library.trace(request.trace), library.spec(request.predicates)
    asked = library.fingerprint(request, "trace", "holdout")
    if request.model:
        model = allowed_model(library, request.model)
        check_takes_states(model)
        request.model, spec = key_of(model), words_of(model, spec)
    check_request(features_of(trace.features), trace.step_count, spec, analyses.options_of(request))
    if request.holdout:
        analyzer.run(analyses.check_holdout, Empty(), _traces(request), Empty)
    description = f"summarize {_fill_in(request, trace, spec)}"
    return jobs.submit(Job.KIND_SUMMARY, description, request, request.request_id, asked)


def submit_diagnosis(jobs: Jobs, library: Library, request: api.CreateDiagnosisRequest) -> Job:
    trace, spec = library.trace(request.trace), library.spec(request.predicates)
    features, rewarded = features_of(trace.features), "rewards" in trace.signals
    check_diagnosis(features, trace.step_count, rewarded, spec, request.failed, request.baseline)
    asked = library.fingerprint(request, "trace")
    description = f"diagnose {_fill_in(request, trace, spec)}"
    return jobs.submit(Job.KIND_DIAGNOSIS, description, request, request.request_id, asked)


def _fill_in(
    request: api.CreateSummaryRequest | api.CreateDiagnosisRequest,
    trace: api.Trace,
    spec: PredicateSpec,
) -> str:
    """Puts in the request what it only names, and gives its title."""
    if len(request.display_name) > MAX_DISPLAY_NAME:
        raise InvalidInputError(f"a display name has at most {MAX_DISPLAY_NAME} characters")
    request.trace = trace.name
    request.display_name = request.display_name or trace.display_name
    settle_predicates(request.predicates, spec)
    return request.display_name


def run_summary(analyzer: Analyzer, attempt: Attempt) -> str:
    request, progress = api.CreateSummaryRequest.FromString(attempt.request), attempt.report_share
    traces, models = _traces(request), [request.model] if request.model else []
    summary = analyzer.run(analyses.summary_of, request, traces, Summary, progress, models)
    summary.model = request.model
    summary.inputs.predicates = request.predicates.text
    summary.inputs.node_count = request.node_count
    summary.trace, summary.display_name = request.trace, request.display_name
    attempt.check_current()
    return analyzer.library.summaries.keep(attempt.id, summary)


def run_diagnosis(analyzer: Analyzer, attempt: Attempt) -> str:
    request, progress = api.CreateDiagnosisRequest.FromString(attempt.request), attempt.report_share
    diagnosis = analyzer.run(analyses.diagnosis_of, request, [request.trace], Diagnosis, progress)
    diagnosis.trace, diagnosis.display_name = request.trace, request.display_name
    diagnosis.inputs.predicates, diagnosis.inputs.failed = request.predicates.text, request.failed
    attempt.check_current()
    return analyzer.library.diagnoses.keep(attempt.id, diagnosis)


def _traces(request: api.CreateSummaryRequest) -> list[str]:
    return [request.trace, request.holdout] if request.holdout else [request.trace]
