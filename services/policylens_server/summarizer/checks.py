"""A check as a job. Submitting one refuses what can be refused without reading steps."""

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.check_pb2 import Check
from policylens.v1.jobs_pb2 import Job
from policylens_server.analysis.check.logs import check_sizes, match_features
from policylens_server.analysis.messages import features_of
from policylens_server.errors import InvalidInputError
from policylens_server.jobs.records import Jobs
from policylens_server.jobs.worker import Attempt
from policylens_server.models.registry import key_of
from policylens_server.storage.renamable import MAX_DISPLAY_NAME
from policylens_server.summarizer import analyses
from policylens_server.summarizer.analyzer import Analyzer
from policylens_server.summarizer.library import Library
from policylens_server.summarizer.models import allowed_model, check_takes_states


def submit_check(jobs: Jobs, library: Library, request: api.CreateCheckRequest) -> Job:
    if not request.trace or not request.good_trace:
        raise InvalidInputError("a check takes two traces: the deployed one, and a good one")
    if len(request.display_name) > MAX_DISPLAY_NAME:
        raise InvalidInputError(f"a display name has at most {MAX_DISPLAY_NAME} characters")
    deployed, good = library.trace(request.trace), library.trace(request.good_trace)
    match_features(features_of(deployed.features), features_of(good.features))
    check_sizes(deployed.step_count, good.step_count, len(good.features))
    asked = library.fingerprint(request, "trace", "good_trace")
    if request.model:
        model = allowed_model(library, request.model)
        check_takes_states(model)
        request.model = key_of(model)
    request.trace, request.good_trace = deployed.name, good.name
    names = f"{deployed.display_name} against {good.display_name}"
    if deployed.display_name == good.display_name:  # as two DataFrames are
        names = "A deployed trace against a good one"
    request.display_name = request.display_name or names[:MAX_DISPLAY_NAME]
    description = f"check {request.display_name}"
    return jobs.submit(Job.KIND_CHECK, description, request, request.request_id, asked)


def run_check(analyzer: Analyzer, attempt: Attempt) -> str:
    request, progress = api.CreateCheckRequest.FromString(attempt.request), attempt.report_share
    traces, models = [request.trace, request.good_trace], [request.model] if request.model else []
    check = analyzer.run(analyses.check_of, request, traces, Check, progress, models)
    check.trace, check.good_trace = traces
    check.model, check.display_name = request.model, request.display_name
    attempt.check_current()
    return analyzer.library.checks.keep(attempt.id, check)
