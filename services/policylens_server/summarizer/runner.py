"""A summary as a job: what is checked when it is submitted, and the work itself."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.jobs_pb2 import Progress
from policylens_server.caps.messages import features_of
from policylens_server.caps.summarize import SummaryOptions, check_request, summarize
from policylens_server.errors import InvalidInputError, PreconditionError
from policylens_server.jobs.worker import Attempt
from policylens_server.summarizer.library import MAX_DISPLAY_NAME, Library
from policylens_server.traces.align import align

STOPPED = "the job was cancelled, or another worker has taken it over"


def settle(library: Library, request: api.CreateSummaryRequest) -> None:
    """Refuses what the job would refuse, and fills in what the request only names."""
    if len(request.display_name) > MAX_DISPLAY_NAME:
        raise InvalidInputError(f"a display name has at most {MAX_DISPLAY_NAME} characters")
    trace = library.trace(request.trace)
    spec = library.spec(request.predicates)
    check_request(features_of(trace.features), trace.step_count, spec, _options(request))
    if request.holdout:
        align(library.steps(request.holdout), library.steps(request.trace))
    request.trace = trace.name
    request.display_name = request.display_name or trace.display_name
    request.predicates.CopyFrom(api.PredicateSource(spec=spec))


class SummaryRunner:
    def __init__(self, library: Library, workers: int) -> None:
        self.library = library
        # Threads of its own, so that no call ever waits behind a summary.
        self.threads = ThreadPoolExecutor(max(workers, 1), "summary")

    async def __call__(self, attempt: Attempt) -> str:
        stop = threading.Event()
        try:
            return await asyncio.wrap_future(self.threads.submit(self._run, attempt, stop))
        finally:
            stop.set()

    def _run(self, attempt: Attempt, stop: threading.Event) -> str:
        def report(done: float, stage: str) -> None:
            if stop.is_set():
                raise PreconditionError(STOPPED)
            attempt.report(Progress(stage=stage, done=round(100 * done), total=100))

        request = api.CreateSummaryRequest.FromString(attempt.request)
        trace = self.library.steps(request.trace)
        holdout = self.library.steps(request.holdout) if request.holdout else None
        summary = summarize(trace, request.predicates.spec, holdout, _options(request), report)
        summary.trace, summary.display_name = request.trace, request.display_name
        if not attempt.is_current():
            raise PreconditionError(STOPPED)
        return self.library.add_summary(attempt.id, summary)


def _options(request: api.CreateSummaryRequest) -> SummaryOptions:
    discount = request.discount if request.HasField("discount") else SummaryOptions.discount
    return SummaryOptions(
        request.method, request.node_count, request.height, discount, request.predicates_only
    )
