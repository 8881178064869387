"""Why an agent fails: the calls of SummarizerService that make diagnoses, and their result."""

from collections.abc import Mapping
from contextlib import ExitStack

from policylens._connection import Connection, FilePath, all_pages
from policylens._jobs import OnProgress, finish
from policylens._report import REPORT_FORMATS, Report, ReportFormat
from policylens._summarizer import (
    AnySpec,
    AnyTrace,
    Columns,
    predicate_source,
    trace_name,
)
from policylens.v1 import diagnosis_pb2
from policylens.v1 import summarizer_pb2 as api
from policylens.v1.diagnosis_pb2 import StepView
from policylens.v1.jobs_pb2 import Job
from policylens.v1.summary_pb2 import TraceStep
from policylens_common.errors import invalid

StepViews = Mapping[int, StepView]  # by row of the trace


class Diagnosis(Report[diagnosis_pb2.Diagnosis]):
    """Why an agent fails. It has every field of its `message`: `findings`, `verdict` and more."""

    @property
    def example_steps(self) -> list[TraceStep]:
        """The steps that the page shows, failed and good, in the order of the trace."""
        moments = [moment for finding in self.message.findings for moment in finding.examples]
        steps = {step.row: step for moment in moments for step in (moment.step, moment.good_step)}
        return [steps[row] for row in sorted(steps)]

    def render(self, format: ReportFormat = "text", steps: StepViews | None = None) -> bytes:
        """The bytes of a file.

        Args:
            format: `text`, `html` or `json`.
            steps: What `policylens.moments` makes, for `html` to show.

        Example:
            >>> print(diagnosis.render().decode())
        """
        return self._rendered(format, steps)

    def save(self, path: FilePath, steps: StepViews | None = None) -> None:
        """Writes a file. A page needs no network and no other file.

        Args:
            path: Ends in .html, .json or .txt.
            steps: As for `render`.

        Example:
            >>> diagnosis.save("diagnosis.html")
        """
        self._save(path, steps)

    def _render(self, format: ReportFormat, steps: StepViews | None = None) -> bytes:
        return render_diagnosis(self._client, self.message.name, format, steps)

    def __repr__(self) -> str:
        lines = [
            f"  {number}. {finding.account} {finding.cost_account}".rstrip()
            for number, finding in enumerate(self.message.findings, 1)
        ]
        return "\n".join([self.message.verdict, *lines])


def diagnose(
    client: Connection,
    trace: AnyTrace,
    *,
    failed: str = "",
    baseline: str = "",
    predicates: AnySpec | None = None,
    columns: Columns | None = None,
    title: str = "",
    request_id: str = "",
    on_progress: OnProgress | None = None,
) -> Diagnosis:
    """Finds where the failed episodes of a trace part from the good ones. The result is stored.

    Args:
        trace: The steps of many episodes, some of which failed. A file, a DataFrame, a dictionary
            of arrays [steps, ...], or a stored trace.
        failed: A predicate over an episode's `return`, `length`, `terminated` and `truncated`, or
            over a step's `reward` and `lost_life`. By default the failures are picked, and the
            diagnosis says how.
        baseline: A feature that holds what a baseline earned on each step, or in the step's
            episode. Episodes are then judged by what they earn above it.
        predicates: Your words for states.
        columns: Which column is what, for a file.
        title: The trace's name by default.
        request_id: Makes a repeated call start only one job.
        on_progress: Gets the job at each change.

    Example:
        >>> diagnosis = client.diagnose("flights.csv", failed="return < 0")
        >>> print(diagnosis.verdict)
    """
    job = start_diagnosis(
        client,
        trace,
        failed=failed,
        baseline=baseline,
        predicates=predicates,
        columns=columns,
        title=title,
        request_id=request_id,
    )
    return get_diagnosis(client, finish(client, job.name, on_progress))


def start_diagnosis(
    client: Connection,
    trace: AnyTrace,
    *,
    failed: str = "",
    baseline: str = "",
    predicates: AnySpec | None = None,
    columns: Columns | None = None,
    title: str = "",
    request_id: str = "",
) -> Job:
    """Starts a job with the arguments of `diagnose`, and returns it.

    If the job is refused, the trace that was stored for it is deleted again.

    Example:
        >>> job = client.start_diagnosis("flights.csv", failed="return < 0")
    """
    request = api.CreateDiagnosisRequest(
        failed=failed,
        baseline=baseline,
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
    """A stored diagnosis.

    Args:
        name: `diagnoses/{id}`.

    Example:
        >>> client.get_diagnosis(diagnosis.name)
    """
    return Diagnosis(client._summarizer.GetDiagnosis(api.GetDiagnosisRequest(name=name)), client)


def list_diagnoses(client: Connection) -> list[diagnosis_pb2.Diagnosis]:
    """The stored diagnoses, oldest first. Their findings have only a label and a role.

    Example:
        >>> [one.verdict for one in client.list_diagnoses()]
    """
    found = all_pages(client._summarizer.ListDiagnoses, api.ListDiagnosesRequest(), "diagnoses")
    return sorted(found, key=lambda diagnosis: diagnosis.create_time.ToNanoseconds())


def delete_diagnosis(client: Connection, name: str) -> None:
    """Deletes a stored diagnosis. Its trace stays.

    Args:
        name: `diagnoses/{id}`.

    Example:
        >>> client.delete_diagnosis(diagnosis.name)
    """
    client._summarizer.DeleteDiagnosis(api.DeleteDiagnosisRequest(name=name))


def report_format(format: ReportFormat) -> "api.RenderDiagnosisRequest.Format.ValueType":
    """As a request carries it."""
    if format not in REPORT_FORMATS.values():
        raise invalid(f"the format must be html, json or text, not {format!r}")
    return api.RenderDiagnosisRequest.Format.Value(f"FORMAT_{format.upper()}")


def render_diagnosis(
    client: Connection, name: str, format: ReportFormat = "text", steps: StepViews | None = None
) -> bytes:
    """A stored diagnosis, as the bytes of a file.

    Args:
        name: `diagnoses/{id}`.
        format: `text`, `html` or `json`.
        steps: What `policylens.moments` makes, for `html` to show.

    Example:
        >>> print(client.render_diagnosis(diagnosis.name).decode())
    """
    request = api.RenderDiagnosisRequest(name=name, format=report_format(format), steps=steps)
    return b"".join(reply.chunk for reply in client._summarizer.RenderDiagnosis(request))
