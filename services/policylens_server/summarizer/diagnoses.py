"""Diagnoses: the job that makes one, and the calls of SummarizerService that concern them."""

from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import summarizer_pb2 as api
from policylens.v1.diagnosis_pb2 import Diagnosis, Finding
from policylens.v1.jobs_pb2 import Job
from policylens_server.analysis.diagnosis.diagnose import check_diagnosis, diagnose
from policylens_server.analysis.messages import features_of
from policylens_server.child import ProgressCallback
from policylens_server.jobs.records import Jobs
from policylens_server.jobs.worker import Attempt
from policylens_server.rpc.transfer import chunks
from policylens_server.summarizer.analyzer import Analyzer
from policylens_server.summarizer.formats import render_diagnosis
from policylens_server.summarizer.library import check_display_name
from policylens_server.threads import ThreadPool
from policylens_server.traces.trace import Trace

DIAGNOSIS = "diagnosis.pb"


def diagnosis_of(
    request: api.CreateDiagnosisRequest, traces: list[Trace], progress: ProgressCallback
) -> Diagnosis:
    return diagnose(traces[0], request.predicates.spec, request.failed, progress)


def run_diagnosis(analyzer: Analyzer, attempt: Attempt) -> str:
    request = api.CreateDiagnosisRequest.FromString(attempt.request)
    diagnosis = analyzer.run(
        diagnosis_of, request, [request.trace], Diagnosis, attempt.report_share
    )
    diagnoses = analyzer.library.diagnoses
    diagnosis.name = diagnoses.name(attempt.id)
    diagnosis.trace, diagnosis.display_name = request.trace, request.display_name
    diagnosis.create_time.GetCurrentTime()
    attempt.check_current()
    diagnoses.create(attempt.id, _brief(diagnosis), {DIAGNOSIS: diagnosis.SerializeToString()})
    return diagnosis.name


def _brief(diagnosis: Diagnosis) -> Diagnosis:
    """As it is listed."""
    brief = Diagnosis()
    brief.CopyFrom(diagnosis)
    for field in ("features", "actions", "findings", "graph", "node_risks"):
        brief.ClearField(field)
    brief.findings.extend(Finding(label=f.label, role=f.role) for f in diagnosis.findings)
    return brief


class DiagnosisMethods:
    """A part of the summarizer's servicer."""

    analyzer: Analyzer
    jobs: Jobs
    threads: ThreadPool

    async def CreateDiagnosis(self, request: api.CreateDiagnosisRequest, context: object) -> Job:
        return await self.threads.run(self._submit_diagnosis, request)

    def GetDiagnosis(self, request: api.GetDiagnosisRequest, context: object) -> Diagnosis:
        return self._diagnosis(request.name)

    def ListDiagnoses(
        self, request: api.ListDiagnosesRequest, context: object
    ) -> api.ListDiagnosesResponse:
        found, token = self.analyzer.library.diagnoses.page(request.page_size, request.page_token)
        return api.ListDiagnosesResponse(diagnoses=found, next_page_token=token)

    def DeleteDiagnosis(self, request: api.DeleteDiagnosisRequest, context: object) -> Empty:
        diagnoses = self.analyzer.library.diagnoses
        diagnoses.delete(diagnoses.id(request.name))
        return Empty()

    async def RenderDiagnosis(
        self, request: api.RenderDiagnosisRequest, context: object
    ) -> AsyncIterator[api.RenderDiagnosisResponse]:
        content = await self.threads.run(
            lambda: render_diagnosis(self._diagnosis(request.name), request.format, request.steps)
        )
        for chunk in chunks(content):
            yield api.RenderDiagnosisResponse(chunk=chunk)

    def _diagnosis(self, name: str) -> Diagnosis:
        diagnoses = self.analyzer.library.diagnoses
        return Diagnosis.FromString(diagnoses.read(diagnoses.id(name), DIAGNOSIS))

    def _submit_diagnosis(self, request: api.CreateDiagnosisRequest) -> Job:
        """Refuses what the job would refuse, and fills in what the request only names."""
        check_display_name(request.display_name)
        library = self.analyzer.library
        trace, spec = library.trace(request.trace), library.spec(request.predicates)
        features, rewarded = features_of(trace.features), "rewards" in trace.signals
        check_diagnosis(features, trace.step_count, rewarded, spec, request.failed)
        asked = library.fingerprint(request, "trace")
        request.trace = trace.name
        request.display_name = request.display_name or trace.display_name
        request.predicates.CopyFrom(api.PredicateSource(spec=spec))
        description = f"diagnose {request.display_name}"
        return self.jobs.submit(Job.KIND_DIAGNOSIS, description, request, request.request_id, asked)
