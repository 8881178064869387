"""A summary as a job: what is checked when it is submitted, and the work itself."""

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.jobs_pb2 import Job
from policylens.v1.summary_pb2 import Summary
from policylens_server.analysis.caps.summarize import check_request
from policylens_server.analysis.messages import features_of
from policylens_server.jobs.records import Jobs
from policylens_server.jobs.worker import Attempt
from policylens_server.summarizer import analyses
from policylens_server.summarizer.analyzer import Analyzer
from policylens_server.summarizer.library import check_display_name


def submit_summary(jobs: Jobs, analyzer: Analyzer, request: api.CreateSummaryRequest) -> Job:
    """Refuses what the job would refuse, and fills in what the request only names."""
    check_display_name(request.display_name)
    library = analyzer.library
    trace = library.trace(request.trace)
    spec = library.spec(request.predicates)
    check_request(features_of(trace.features), trace.step_count, spec, analyses.options_of(request))
    if request.holdout:
        analyzer.run(analyses.check_holdout, Empty(), _traces(request), Empty)
    asked = library.fingerprint(request, "trace", "holdout")
    request.trace = trace.name
    request.display_name = request.display_name or trace.display_name
    request.predicates.CopyFrom(api.PredicateSource(spec=spec))
    description = f"summarize {request.display_name}"
    return jobs.submit(Job.KIND_SUMMARY, description, request, request.request_id, asked)


def run_summary(analyzer: Analyzer, attempt: Attempt) -> str:
    request = api.CreateSummaryRequest.FromString(attempt.request)
    summary = analyzer.run(
        analyses.summary_of, request, _traces(request), Summary, attempt.report_share
    )
    summary.trace, summary.display_name = request.trace, request.display_name
    attempt.check_current()
    return analyzer.library.add_summary(attempt.id, summary)


def _traces(request: api.CreateSummaryRequest) -> list[str]:
    return [request.trace, request.holdout] if request.holdout else [request.trace]
