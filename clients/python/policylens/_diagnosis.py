"""Why an agent fails: the calls of SummarizerService that make diagnoses, and their result."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from policylens._connection import Connection, FilePath, all_pages
from policylens._jobs import OnProgress, wait
from policylens._summarizer import (
    AnySpec,
    AnyTrace,
    Columns,
    predicate_source,
    trace_name,
)
from policylens._summary import format_of
from policylens.v1 import diagnosis_pb2
from policylens.v1 import summarizer_pb2 as api
from policylens.v1.diagnosis_pb2 import StepView
from policylens.v1.jobs_pb2 import Job
from policylens.v1.summary_pb2 import TraceStep
from policylens_common.errors import invalid

ReportFormat = Literal["text", "json", "html"]
StepViews = Mapping[int, StepView]  # by row of the trace
REPORT_FORMATS: dict[str, ReportFormat] = {".html": "html", ".json": "json", ".txt": "text"}


class Diagnosis:
    """Has every field of its `message`: `findings`, `verdict`, `definition` and the rest.

    The server renders it from its store, so `render` and `save` need the client to be open still.
    """

    def __init__(self, message: diagnosis_pb2.Diagnosis, client: Connection) -> None:
        self.message, self._client = message, client

    def __getattr__(self, field: str) -> Any:
        if field not in diagnosis_pb2.Diagnosis.DESCRIPTOR.fields_by_name:
            raise AttributeError(f"a diagnosis has no {field!r}")
        return getattr(self.message, field)

    @property
    def example_steps(self) -> list[TraceStep]:
        """The steps that the page shows, failed and good, in the order of the trace."""
        moments = [moment for finding in self.message.findings for moment in finding.examples]
        steps = {step.row: step for moment in moments for step in (moment.step, moment.good_step)}
        return [steps[row] for row in sorted(steps)]

    def render(self, format: ReportFormat = "text", steps: StepViews | None = None) -> bytes:
        """The bytes of a file. `html` shows `steps`, which `policylens.moments` makes."""
        return render_diagnosis(self._client, self.message.name, format, steps)

    def save(self, path: FilePath, steps: StepViews | None = None) -> None:
        """Writes `render`'s bytes to `path`, whose extension picks the format."""
        Path(path).write_bytes(self.render(format_of(path, REPORT_FORMATS), steps))

    def __repr__(self) -> str:
        lines = [f"  {n}. {finding.account}" for n, finding in enumerate(self.message.findings, 1)]
        return "\n".join([self.message.verdict, *lines])


def diagnose(
    client: Connection,
    trace: AnyTrace,
    *,
    failed: str = "",
    predicates: AnySpec | None = None,
    columns: Columns | None = None,
    title: str = "",
    request_id: str = "",
    on_progress: OnProgress | None = None,
) -> Diagnosis:
    """Finds where the failed episodes of `trace` part from the good ones, and waits for it.

    `on_progress` is called as the job advances. `start_diagnosis` describes the rest.
    """
    job = start_diagnosis(
        client,
        trace,
        failed=failed,
        predicates=predicates,
        columns=columns,
        title=title,
        request_id=request_id,
    )
    return get_diagnosis(client, wait(client, job.name, on_progress))


def start_diagnosis(
    client: Connection,
    trace: AnyTrace,
    *,
    failed: str = "",
    predicates: AnySpec | None = None,
    columns: Columns | None = None,
    title: str = "",
    request_id: str = "",
) -> Job:
    """Stores the trace and starts a job. If it is refused, the trace is deleted again.

    Args:
        trace: The steps of many episodes, some of which failed.
        failed: A predicate over an episode's `return`, `length`, `terminated` and
            `truncated`, or over a step's `reward` and `lost_life`. By default the failures
            are picked, and the diagnosis says how.
        predicates: Your words for states.
        columns: Which column is what, for a file.
        title: The trace's name by default.
        request_id: Makes a repeated call start only one job.
    """
    request = api.CreateDiagnosisRequest(
        failed=failed,
        predicates=predicate_source(predicates),
        display_name=title,
        request_id=request_id,
    )
    with ExitStack() as uploads:
        request.trace = trace_name(client, trace, columns, uploads)
        job = client._summarizer.CreateDiagnosis(request)
        uploads.pop_all()
    return job


def get_diagnosis(client: Connection, name: str) -> Diagnosis:
    """The stored diagnosis `name`, such as `diagnoses/{id}`."""
    return Diagnosis(client._summarizer.GetDiagnosis(api.GetDiagnosisRequest(name=name)), client)


def list_diagnoses(client: Connection) -> list[diagnosis_pb2.Diagnosis]:
    """The stored diagnoses, oldest first. Their findings have only a label and a role."""
    found = all_pages(client._summarizer.ListDiagnoses, api.ListDiagnosesRequest(), "diagnoses")
    return sorted(found, key=lambda diagnosis: diagnosis.create_time.ToNanoseconds())


def delete_diagnosis(client: Connection, name: str) -> None:
    """Deletes the stored diagnosis `name`. Its trace stays."""
    client._summarizer.DeleteDiagnosis(api.DeleteDiagnosisRequest(name=name))


def report_format(format: ReportFormat) -> "api.RenderDiagnosisRequest.Format.ValueType":
    """As a request carries it."""
    if format not in REPORT_FORMATS.values():
        raise invalid(f"the format must be html, json or text, not {format!r}")
    return api.RenderDiagnosisRequest.Format.Value(f"FORMAT_{format.upper()}")


def render_diagnosis(
    client: Connection, name: str, format: ReportFormat = "text", steps: StepViews | None = None
) -> bytes:
    """The stored diagnosis `name` as a file in `format`. `html` shows `steps`, by row."""
    request = api.RenderDiagnosisRequest(name=name, format=report_format(format), steps=steps)
    return b"".join(reply.chunk for reply in client._summarizer.RenderDiagnosis(request))
