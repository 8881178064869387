"""SummarizerService."""

from collections.abc import AsyncIterator
from functools import partial

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import summarizer_pb2 as api
from policylens.v1 import summarizer_pb2_grpc as stubs
from policylens.v1.check_pb2 import Check
from policylens.v1.diagnosis_pb2 import Diagnosis
from policylens.v1.jobs_pb2 import Job
from policylens.v1.summary_pb2 import Comparison, PredicateSpec, SpecReport, Summary
from policylens_server.analysis.caps.locate import locate_read
from policylens_server.analysis.spec import write_spec
from policylens_server.jobs.worker import in_threads
from policylens_server.rpc.host import Host
from policylens_server.rpc.transfer import chunks, receive
from policylens_server.storage.traces import column_messages
from policylens_server.summarizer import analyses, checks, comparisons, runner
from policylens_server.summarizer.analyzer import Analyzer
from policylens_server.summarizer.formats import (
    render,
    render_check,
    render_comparison,
    render_diagnosis,
)
from policylens_server.summarizer.library import Library
from policylens_server.summarizer.steps import steps_around
from policylens_server.threads import ThreadPool
from policylens_server.traces.read import read_columns, read_states

HEAVY_CALLS = 4  # at a time; the rest wait
STATES_PER_REPLY = 100_000


def mount(host: Host) -> None:
    analyzer = Analyzer(Library(host.store, host.models), host.settings.max_analysis_bytes)
    servicer = SummarizerServicer(analyzer, host)
    host.mount(stubs.add_SummarizerServiceServicer_to_server, servicer, api.DESCRIPTOR)
    workers = host.settings.summary_workers
    runners = {
        Job.KIND_SUMMARY: runner.run_summary,
        Job.KIND_DIAGNOSIS: runner.run_diagnosis,
        Job.KIND_COMPARISON: comparisons.run_comparison,
        Job.KIND_CHECK: checks.run_check,
    }
    for kind, run in runners.items():
        host.add_workers(kind, in_threads(partial(run, analyzer), workers), workers)


class SummarizerServicer(stubs.SummarizerServiceServicer):
    def __init__(self, analyzer: Analyzer, host: Host) -> None:
        self.analyzer, self.library, self.jobs = analyzer, analyzer.library, host.jobs
        self.max_bytes = host.settings.max_upload_bytes
        self.threads = ThreadPool(HEAVY_CALLS)

    async def UploadTrace(
        self, request_iterator: AsyncIterator[api.UploadTraceRequest], context: object
    ) -> api.Trace:
        async with receive(request_iterator, self.max_bytes) as (first, path):
            return await self.threads.run(self.library.add_trace, first, path)

    async def ReadColumns(
        self, request_iterator: AsyncIterator[api.UploadTraceRequest], context: object
    ) -> api.ReadColumnsResponse:
        async with receive(request_iterator, self.max_bytes) as (first, path):
            columns = await self.threads.run(read_columns, path, first.filename)
        return api.ReadColumnsResponse(columns=column_messages(columns))

    async def RereadTrace(self, request: api.RereadTraceRequest, context: object) -> api.Trace:
        return await self.threads.run(self.library.reread_trace, request)

    def GetTrace(self, request: api.GetTraceRequest, context: object) -> api.Trace:
        return self.library.trace(request.name)

    def ListTraces(self, request: api.ListTracesRequest, context: object) -> api.ListTracesResponse:
        traces, token = self.library.trace_page(request.page_size, request.page_token)
        return api.ListTracesResponse(traces=traces, next_page_token=token)

    def DeleteTrace(self, request: api.DeleteTraceRequest, context: object) -> Empty:
        self.library.traces.delete(self.library.traces.id(request.name))
        return Empty()

    async def ReadSteps(
        self, request: api.ReadStepsRequest, context: object
    ) -> api.ReadStepsResponse:
        work = partial(self.analyzer.run, steps_around, request, [request.trace])
        return await self.threads.run(work, api.ReadStepsResponse)

    def Rename(self, request: api.RenameRequest, context: object) -> Empty:
        self.library.rename(request.name, request.display_name)
        return Empty()

    async def CompareTraces(self, request: api.CompareTracesRequest, context: object) -> Comparison:
        return await self.threads.run(comparisons.compare_at_once, self.analyzer, request)

    async def CreateSummary(self, request: api.CreateSummaryRequest, context: object) -> Job:
        return await self.threads.run(runner.submit_summary, self.jobs, self.analyzer, request)

    def GetSummary(self, request: api.GetSummaryRequest, context: object) -> Summary:
        return self.library.summaries.whole(request.name)

    def ListSummaries(
        self, request: api.ListSummariesRequest, context: object
    ) -> api.ListSummariesResponse:
        summaries, token = self.library.summaries.page(request.page_size, request.page_token)
        return api.ListSummariesResponse(summaries=summaries, next_page_token=token)

    def DeleteSummary(self, request: api.DeleteSummaryRequest, context: object) -> Empty:
        self.library.summaries.delete(self.library.summaries.id(request.name))
        return Empty()

    async def RenderSummary(
        self, request: api.RenderSummaryRequest, context: object
    ) -> AsyncIterator[api.RenderSummaryResponse]:
        summary = await self.threads.run(self.library.summary_in, request)
        content = await self.threads.run(
            render, summary, request.format, request.pictures, request.node_count
        )
        for chunk in chunks(content):
            yield api.RenderSummaryResponse(chunk=chunk)

    async def CreateDiagnosis(self, request: api.CreateDiagnosisRequest, context: object) -> Job:
        return await self.threads.run(runner.submit_diagnosis, self.jobs, self.library, request)

    def GetDiagnosis(self, request: api.GetDiagnosisRequest, context: object) -> Diagnosis:
        return self.library.diagnoses.whole(request.name)

    def ListDiagnoses(
        self, request: api.ListDiagnosesRequest, context: object
    ) -> api.ListDiagnosesResponse:
        found, token = self.library.diagnoses.page(request.page_size, request.page_token)
        return api.ListDiagnosesResponse(diagnoses=found, next_page_token=token)

    def DeleteDiagnosis(self, request: api.DeleteDiagnosisRequest, context: object) -> Empty:
        self.library.diagnoses.delete(self.library.diagnoses.id(request.name))
        return Empty()

    async def RenderDiagnosis(
        self, request: api.RenderDiagnosisRequest, context: object
    ) -> AsyncIterator[api.RenderDiagnosisResponse]:
        diagnosis = await self.threads.run(self.library.diagnoses.whole, request.name)
        content = await self.threads.run(render_diagnosis, diagnosis, request.format, request.steps)
        for chunk in chunks(content):
            yield api.RenderDiagnosisResponse(chunk=chunk)

    async def CreateComparison(self, request: api.CreateComparisonRequest, context: object) -> Job:
        submit = comparisons.submit_comparison
        return await self.threads.run(submit, self.jobs, self.library, request)

    def GetComparison(self, request: api.GetComparisonRequest, context: object) -> Comparison:
        return self.library.comparisons.whole(request.name)

    def ListComparisons(
        self, request: api.ListComparisonsRequest, context: object
    ) -> api.ListComparisonsResponse:
        found, token = self.library.comparisons.page(request.page_size, request.page_token)
        return api.ListComparisonsResponse(comparisons=found, next_page_token=token)

    def DeleteComparison(self, request: api.DeleteComparisonRequest, context: object) -> Empty:
        self.library.comparisons.delete(self.library.comparisons.id(request.name))
        return Empty()

    async def RenderComparison(
        self, request: api.RenderComparisonRequest, context: object
    ) -> AsyncIterator[api.RenderComparisonResponse]:
        comparison = await self.threads.run(self.library.comparisons.whole, request.name)
        for chunk in chunks(await self.threads.run(render_comparison, comparison, request.format)):
            yield api.RenderComparisonResponse(chunk=chunk)

    async def CreateCheck(self, request: api.CreateCheckRequest, context: object) -> Job:
        return await self.threads.run(checks.submit_check, self.jobs, self.library, request)

    def GetCheck(self, request: api.GetCheckRequest, context: object) -> Check:
        return self.library.checks.whole(request.name)

    def ListChecks(self, request: api.ListChecksRequest, context: object) -> api.ListChecksResponse:
        found, token = self.library.checks.page(request.page_size, request.page_token)
        return api.ListChecksResponse(checks=found, next_page_token=token)

    def DeleteCheck(self, request: api.DeleteCheckRequest, context: object) -> Empty:
        self.library.checks.delete(self.library.checks.id(request.name))
        return Empty()

    async def RenderCheck(
        self, request: api.RenderCheckRequest, context: object
    ) -> AsyncIterator[api.RenderCheckResponse]:
        check = await self.threads.run(self.library.checks.whole, request.name)
        for chunk in chunks(await self.threads.run(render_check, check, request.format)):
            yield api.RenderCheckResponse(chunk=chunk)

    async def Locate(
        self, request_iterator: AsyncIterator[api.LocateRequest], context: object
    ) -> AsyncIterator[api.LocateResponse]:
        async with receive(request_iterator, self.max_bytes) as (first, path):
            summary = await self.threads.run(self.library.summary_in, first)
            read = partial(read_states, path, first.filename)
            nodes, actions = await self.threads.run(locate_read, summary, read)
        for start in range(0, len(nodes), STATES_PER_REPLY):
            part = slice(start, start + STATES_PER_REPLY)
            yield api.LocateResponse(nodes=nodes[part].tolist(), actions=actions[part].tolist())

    def CreatePredicateSpec(
        self, request: api.CreatePredicateSpecRequest, context: object
    ) -> PredicateSpec:
        return self.library.add_spec(request)

    def GetPredicateSpec(
        self, request: api.GetPredicateSpecRequest, context: object
    ) -> PredicateSpec:
        return self.library.spec(api.PredicateSource(name=request.name))

    def ListPredicateSpecs(
        self, request: api.ListPredicateSpecsRequest, context: object
    ) -> api.ListPredicateSpecsResponse:
        specs, token = self.library.specs.page(request.page_size, request.page_token)
        return api.ListPredicateSpecsResponse(predicate_specs=specs, next_page_token=token)

    def DeletePredicateSpec(
        self, request: api.DeletePredicateSpecRequest, context: object
    ) -> Empty:
        self.library.specs.delete(self.library.specs.id(request.name))
        return Empty()

    async def SuggestPredicateSpec(
        self, request: api.SuggestPredicateSpecRequest, context: object
    ) -> api.SuggestPredicateSpecResponse:
        work = partial(self.analyzer.run, analyses.suggested_spec, Empty(), [request.trace])
        spec = await self.threads.run(work, PredicateSpec)
        return api.SuggestPredicateSpecResponse(spec=spec, yaml=write_spec(spec))

    async def CheckPredicateSpec(
        self, request: api.CheckPredicateSpecRequest, context: object
    ) -> SpecReport:
        def work() -> SpecReport:
            spec = self.library.spec(request.predicates)
            return self.analyzer.run(analyses.spec_report, spec, [request.trace], SpecReport)

        return await self.threads.run(work)
