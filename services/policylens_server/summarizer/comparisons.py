"""A comparison as a job. Submitting one refuses what can be refused without reading steps."""

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.jobs_pb2 import Job
from policylens.v1.models_pb2 import Model
from policylens.v1.summary_pb2 import Comparison
from policylens_server.analysis.compare.compare import REGIONS, check_regions
from policylens_server.analysis.compare.gate import parse_gate
from policylens_server.analysis.failures import parse_failed
from policylens_server.analysis.messages import features_of
from policylens_server.analysis.predicates import compile_groups
from policylens_server.child import ProgressCallback
from policylens_server.errors import InvalidInputError
from policylens_server.jobs.records import Jobs
from policylens_server.jobs.worker import Attempt
from policylens_server.models.contract import reads_frames
from policylens_server.models.registry import key_of
from policylens_server.storage.renamable import MAX_DISPLAY_NAME
from policylens_server.summarizer import analyses
from policylens_server.summarizer.analyzer import Analyzer
from policylens_server.summarizer.library import Library, settle_predicates
from policylens_server.summarizer.models import allowed_model, check_takes_states, words_of

Request = api.CreateComparisonRequest


def submit_comparison(jobs: Jobs, library: Library, request: Request) -> Job:
    asked = library.fingerprint(request, "first_trace", "second_trace", "states")
    _fill_in(library, request)
    description = f"compare {request.display_name}"
    return jobs.submit(Job.KIND_COMPARISON, description, request, request.request_id, asked)


def run_comparison(analyzer: Analyzer, attempt: Attempt) -> str:
    comparison = _compared(analyzer, Request.FromString(attempt.request), attempt.report_share)
    attempt.check_current()
    return analyzer.library.comparisons.keep(attempt.id, comparison)


def compare_at_once(analyzer: Analyzer, given: api.CompareTracesRequest) -> Comparison:
    request = Request(
        first_trace=given.first,
        second_trace=given.second,
        predicates=given.predicates,
        region_count=given.region_count,
        failed=given.failed,
    )
    _fill_in(analyzer.library, request)
    return _compared(analyzer, request)


def _fill_in(library: Library, request: Request) -> None:
    """Checks the request, pins its models, and puts in it the spec that it may only name."""
    if max(len(request.display_name), len(request.environment)) > MAX_DISPLAY_NAME:
        raise InvalidInputError(f"a display name has at most {MAX_DISPLAY_NAME} characters")
    check_regions(request.region_count or REGIONS)
    if request.fail_if:
        parse_gate(request.fail_if)
    spec = library.spec(request.predicates)
    if request.first_model or request.second_model:
        models = [allowed_model(library, n) for n in (request.first_model, request.second_model)]
        _check_models(request, *models)
        request.first_model, request.second_model = map(key_of, models)
        spec = words_of(models[0], spec)
    elif request.states:
        raise InvalidInputError("`states` are for two models; two traces have their own")
    names = _names(library, request)
    compile_groups(spec, features_of(library.trace(request.states or request.first_trace).features))
    if request.failed:
        if not request.first_trace:
            raise InvalidInputError("a definition of failure needs episodes: give an environment")
        trace = library.trace(request.first_trace)
        parse_failed(request.failed, features_of(trace.features), "rewards" in trace.signals)
    settle_predicates(request.predicates, spec)
    request.display_name = request.display_name or " and ".join(names)[:MAX_DISPLAY_NAME]


def _check_models(request: Request, first: Model, second: Model) -> None:
    if bool(request.first_trace) != bool(request.second_trace):
        raise InvalidInputError("give the play of both models, or of neither")
    if not request.states and not request.first_trace:
        raise InvalidInputError("to compare two models, give states to run them on, or their play")
    if request.states or reads_frames(first) != reads_frames(second):
        check_takes_states(first)
        check_takes_states(second)
    kinds = {(len(m.actions), m.imported.outputs == "amounts") for m in (first, second)}
    if len(kinds) > 1:
        raise InvalidInputError(f"{key_of(first)} and {key_of(second)} have different actions")


def _names(library: Library, request: Request) -> list[str]:
    if request.first_model:
        return [request.first_model, request.second_model]
    return [library.trace(n).display_name for n in (request.first_trace, request.second_trace)]


def _compared(
    analyzer: Analyzer, request: Request, progress: ProgressCallback | None = None
) -> Comparison:
    library = analyzer.library
    traces = list(filter(None, [request.first_trace, request.second_trace, request.states]))
    models = [request.first_model, request.second_model]
    if not request.first_model or reads_frames(library.models.get(request.first_model)):
        models = []
    comparison = analyzer.run(analyses.comparison_of, request, traces, Comparison, progress, models)
    comparison.first, comparison.second = _names(library, request)
    comparison.trace = library.trace(request.states or request.first_trace).name
    comparison.display_name, comparison.environment = request.display_name, request.environment
    comparison.inputs.predicates, comparison.inputs.failed = request.predicates.text, request.failed
    if request.second_trace:
        comparison.inputs.other_trace = library.trace(request.second_trace).name
    return comparison
