"""Why an agent fails only when deployed: the calls that make checks, and their result."""

from contextlib import ExitStack

from policylens._connection import Connection, all_pages
from policylens._diagnosis import report_format
from policylens._jobs import OnProgress, finish
from policylens._report import Report, ReportFormat
from policylens._summarizer import AnyTrace, Columns, trace_name
from policylens.v1 import check_pb2
from policylens.v1 import summarizer_pb2 as api
from policylens.v1.jobs_pb2 import Job


class Check(Report[check_pb2.Check]):
    """What is wired wrongly. It has every field of its `message`: `findings` and more."""

    _height = 720

    def _render(self, format: ReportFormat) -> bytes:
        return render_check(self._client, self.message.name, format)

    def __repr__(self) -> str:
        lines = [f"  {n}. {finding.label}" for n, finding in enumerate(self.message.findings, 1)]
        return "\n".join([self.message.verdict, *lines])


def check(
    client: Connection,
    deployed: AnyTrace,
    *,
    against: AnyTrace,
    model: str = "",
    columns: Columns | None = None,
    title: str = "",
    on_progress: OnProgress | None = None,
) -> Check:
    """Looks for a wiring fault in a deployed agent, such as swapped sensors. The result is stored.

    Args:
        deployed: What the policy saw and answered where it fails, step after step.
        against: The same where it works, such as in training. Files are not kept.
        model: The imported policy that should have made both. It is run on their states.
        columns: Which column is what, for the files.
        title: The names of the two by default.
        on_progress: Called as the job advances.

    Example:
        >>> result = client.check("robot.csv", against="simulator.csv", model="walker")
        >>> [(fault.label, fault.repair) for fault in result.findings]
    """
    with ExitStack() as uploads:
        traces = [trace_name(client, trace, columns, uploads) for trace in (deployed, against)]
        job = start_check(client, traces[0], against=traces[1], model=model, title=title)
        return get_check(client, finish(client, job.name, on_progress))


def start_check(
    client: Connection,
    deployed: AnyTrace,
    *,
    against: AnyTrace,
    model: str = "",
    columns: Columns | None = None,
    title: str = "",
    request_id: str = "",
) -> Job:
    """Stores both traces and starts a job. If it is refused, they are deleted again.

    Args:
        deployed: What the policy saw and answered where it fails, step after step.
        against: The same where it works.
        model: The imported policy that should have made both.
        columns: Which column is what, for the files.
        title: The names of the two by default.
        request_id: Makes a repeated call start only one job.

    Example:
        >>> job = client.start_check("robot.csv", against="simulator.csv")
        >>> result = client.get_check(client.wait(job.name))
    """
    request = api.CreateCheckRequest(model=model, display_name=title, request_id=request_id)
    with ExitStack() as uploads:
        request.trace = trace_name(client, deployed, columns, uploads)
        request.good_trace = trace_name(client, against, columns, uploads)
        job = client._summarizer.CreateCheck(request)
        uploads.pop_all()
    return job


def get_check(client: Connection, name: str) -> Check:
    """A stored check.

    Args:
        name: `checks/{id}`.

    Example:
        >>> client.get_check(result.name).verdict
    """
    return Check(client._summarizer.GetCheck(api.GetCheckRequest(name=name)), client)


def list_checks(client: Connection) -> list[check_pb2.Check]:
    """The stored checks, oldest first. Their findings have only a label and a kind.

    Example:
        >>> [one.verdict for one in client.list_checks()]
    """
    found = all_pages(client._summarizer.ListChecks, api.ListChecksRequest(), "checks")
    return sorted(found, key=lambda check: check.create_time.ToNanoseconds())


def delete_check(client: Connection, name: str) -> None:
    """Deletes a stored check. Its traces stay.

    Args:
        name: `checks/{id}`.

    Example:
        >>> client.delete_check(result.name)
    """
    client._summarizer.DeleteCheck(api.DeleteCheckRequest(name=name))


def render_check(client: Connection, name: str, format: ReportFormat = "text") -> bytes:
    """A stored check, as the bytes of a file.

    Args:
        name: `checks/{id}`.
        format: `text`, `html` or `json`.

    Example:
        >>> print(client.render_check(result.name).decode())
    """
    request = api.RenderCheckRequest(name=name, format=report_format(format))
    return b"".join(reply.chunk for reply in client._summarizer.RenderCheck(request))
