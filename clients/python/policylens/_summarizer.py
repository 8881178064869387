"""Calls of SummarizerService.

Where a call takes a trace, give a file, a data set's folder, a DataFrame, a dictionary of arrays,
or a stored trace or its name (`traces/{id}`). Predicates are a YAML file, its bytes, a message, or
`predicateSpecs/{id}`.
"""

import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from policylens._connection import Connection, FilePath, all_pages, upload_parts
from policylens._jobs import OnProgress, finish
from policylens._summary import Format, Pictures, Summary, draw_summary, read_summary
from policylens._tables import Table, is_table, write_table
from policylens.v1 import summarizer_pb2 as api
from policylens.v1 import summary_pb2
from policylens.v1.jobs_pb2 import Job
from policylens.v1.summary_pb2 import PredicateSpec, SpecReport
from policylens_common.errors import PolicyLensError, invalid

AnyTrace = FilePath | Table | api.Trace
AnySpec = FilePath | bytes | PredicateSpec
AnySummary = FilePath | Summary | summary_pb2.Summary
Columns = Mapping[str, Any] | api.TraceColumns  # such as {"action": "move", "ignore": ["time"]}

METHODS = {
    "auto": summary_pb2.SUMMARY_METHOD_AUTO,
    "cltree": summary_pb2.SUMMARY_METHOD_CLTREE,
    "policy-tree": summary_pb2.SUMMARY_METHOD_POLICY_TREE,
}
# What holds the steps of a Minari data set, and of a LeRobot one.
DATA_SET_FILES = (
    *("main_data.hdf5", "part-0.arrow", "part-0.parquet"),
    *("meta/info.json", "data/*/*.parquet"),
)
MAX_SPEC_BYTES = 2**20  # more than a server takes, so that it is the one to refuse


class Located(NamedTuple):
    """For each state, its node and that node's action."""

    nodes: list[int]
    actions: list[int]


def summarize(
    client: Connection,
    trace: AnyTrace,
    *,
    predicates: AnySpec | None = None,
    predicates_only: bool = False,
    part: str = "",
    model: str = "",
    holdout: AnyTrace | None = None,
    nodes: int | None = None,
    height: int | None = None,
    method: str = "auto",
    discount: float | None = None,
    columns: Columns | None = None,
    title: str = "",
    request_id: str = "",
    on_progress: OnProgress | None = None,
) -> Summary:
    """Makes the policy graph of a trace. The result is stored.

    Args:
        trace: The steps to summarize. A file, a DataFrame, a dictionary of arrays [steps, ...], or
            a stored trace.
        predicates: Your words for states.
        predicates_only: Makes no cut that the predicates cannot express.
        part: Only this part of the actions, such as `moving`, `firing` or `LEFT,RIGHT`.
        model: The imported policy that made the trace. No label then rests on a feature that it
            ignores.
        holdout: Steps to measure fidelity on, in place of episodes set aside.
        nodes: At most this many nodes.
        height: At most this many questions about a state.
        method: `auto`, `cltree` or `policy-tree`.
        discount: For returns and the value score; 0.99 by default.
        columns: Which column is what, for a file.
        title: The trace's name by default.
        request_id: Makes a repeated call start only one job.
        on_progress: Gets the job at each change.

    Example:
        >>> summary = client.summarize(frame, nodes=6)
        >>> summary.save("graph.html")
    """
    job = start_summary(
        client,
        trace,
        predicates=predicates,
        predicates_only=predicates_only,
        part=part,
        model=model,
        holdout=holdout,
        nodes=nodes,
        height=height,
        method=method,
        discount=discount,
        columns=columns,
        title=title,
        request_id=request_id,
    )
    return get_summary(client, finish(client, job.name, on_progress))


def start_summary(
    client: Connection,
    trace: AnyTrace,
    *,
    predicates: AnySpec | None = None,
    predicates_only: bool = False,
    part: str = "",
    model: str = "",
    holdout: AnyTrace | None = None,
    nodes: int | None = None,
    height: int | None = None,
    method: str = "auto",
    discount: float | None = None,
    columns: Columns | None = None,
    title: str = "",
    request_id: str = "",
) -> Job:
    """Starts a job with the arguments of `summarize`, and returns it.

    If the job is refused, the traces that were stored for it are deleted again.

    Example:
        >>> job = client.start_summary(frame, nodes=6)
    """
    if method not in METHODS:
        raise invalid(f"the method must be one of {', '.join(METHODS)}, not {method!r}")
    request = api.CreateSummaryRequest(
        predicates=predicate_source(predicates),
        predicates_only=predicates_only,
        action_part=part,
        model=model,
        method=METHODS[method],
        node_count=nodes or 0,
        height=height or 0,
        discount=discount,
        display_name=title,
        request_id=request_id,
    )
    with ExitStack() as uploads:
        request.trace = trace_name(client, trace, columns, uploads)
        if holdout is not None:
            request.holdout = trace_name(client, holdout, columns, uploads)
        job = client._summarizer.CreateSummary(request)
        uploads.pop_all()
    return job


def get_summary(client: Connection, name: str) -> Summary:
    """A stored summary.

    Args:
        name: `summaries/{id}`.

    Example:
        >>> client.get_summary(summary.name)
    """
    message = client._summarizer.GetSummary(api.GetSummaryRequest(name=name))
    return Summary(message, client)


def list_summaries(client: Connection) -> list[summary_pb2.Summary]:
    """The stored summaries, oldest first, and without their graphs.

    Example:
        >>> [one.display_name for one in client.list_summaries()]
    """
    found = all_pages(client._summarizer.ListSummaries, api.ListSummariesRequest(), "summaries")
    return sorted(found, key=lambda summary: summary.create_time.ToNanoseconds())


def delete_summary(client: Connection, name: str) -> None:
    """Deletes a stored summary. Its trace stays.

    Args:
        name: `summaries/{id}`.

    Example:
        >>> client.delete_summary(summary.name)
    """
    client._summarizer.DeleteSummary(api.DeleteSummaryRequest(name=name))


def render_summary(
    client: Connection,
    summary: AnySummary,
    format: Format = "text",
    pictures: Pictures | None = None,
    nodes: int | None = None,
) -> bytes:
    """A summary, as the bytes of a file.

    Args:
        summary: A summary, its JSON file, or `summaries/{id}`.
        format: `text`, `json`, `svg`, `png`, `html`, `dot`, `mermaid` or `graphml`.
        pictures: PNGs by row of the trace, which `html` shows with each node's typical steps.
        nodes: The size at which `html` opens. By default, the one that was chosen.

    Example:
        >>> print(client.render_summary(summary, "mermaid").decode())
    """
    return draw_summary(client, format, pictures, node_count=nodes, **_summary_field(summary))


def locate(client: Connection, summary: AnySummary, states: FilePath | Table) -> Located:
    """Each state's node in a policy graph, and that node's action. Both are [rows].

    Args:
        summary: A summary, its JSON file, or `summaries/{id}`.
        states: A file, a DataFrame or a dictionary of arrays [rows, ...]. Its columns are matched
            to the summary's features by name.

    Example:
        >>> nodes, actions = client.locate(summary, frame)
    """
    located = Located([], [])
    with as_file(states) as (path, filename):
        header = _summary_field(summary)
        parts = upload_parts(api.LocateRequest, path, filename=filename, **header)
        for reply in client._summarizer.Locate(parts):
            located.nodes.extend(reply.nodes)
            located.actions.extend(reply.actions)
    return located


def upload_trace(
    client: Connection,
    path: FilePath | Table,
    columns: Columns | None = None,
    *,
    keep_file: bool = False,
    request_id: str = "",
) -> api.Trace:
    """Checks and stores a trace, and describes what was read.

    Args:
        path: A file, a data set's folder, a DataFrame or a dictionary of arrays [steps, ...].
        columns: Which column is what, such as `{"action": "move"}`.
        keep_file: Stores the file too, for `reread_trace`.
        request_id: Makes a repeated call store only one trace.

    Example:
        >>> trace = client.upload_trace(frame)
    """
    if isinstance(columns, Mapping):
        columns = api.TraceColumns(**columns)
    with as_file(path) as (file, filename):
        header = {"filename": filename, "columns": columns, "request_id": request_id}
        return client._summarizer.UploadTrace(
            upload_parts(api.UploadTraceRequest, file, keep_file=keep_file, **header)
        )


def read_columns(client: Connection, path: FilePath) -> list[api.TraceColumn]:
    """Each column of a file, and what it would be taken for. Nothing is stored.

    Args:
        path: A file or a data set's folder, even one that is refused as a trace.

    Example:
        >>> {one.name: one.role for one in client.read_columns("trace.csv")}
    """
    with as_file(path) as (file, filename):
        parts = upload_parts(api.UploadTraceRequest, file, filename=filename)
        return list(client._summarizer.ReadColumns(parts).columns)


def reread_trace(client: Connection, name: str, columns: Columns) -> api.Trace:
    """A new trace, from the file that a stored one has kept.

    Args:
        name: `traces/{id}`, of a trace that was uploaded with `keep_file`.
        columns: Which column is what.

    Example:
        >>> client.reread_trace(trace.name, {"reward": "pay"})
    """
    chosen = api.TraceColumns(**columns) if isinstance(columns, Mapping) else columns
    return client._summarizer.RereadTrace(api.RereadTraceRequest(name=name, columns=chosen))


def get_trace(client: Connection, name: str) -> api.Trace:
    """The features, actions and size of a stored trace.

    Args:
        name: `traces/{id}`.

    Example:
        >>> client.get_trace(summary.trace).step_count
    """
    return client._summarizer.GetTrace(api.GetTraceRequest(name=name))


def list_traces(client: Connection) -> list[api.Trace]:
    """The stored traces, oldest first.

    Example:
        >>> [trace.display_name for trace in client.list_traces()]
    """
    found = all_pages(client._summarizer.ListTraces, api.ListTracesRequest(), "traces")
    return sorted(found, key=lambda trace: trace.create_time.ToNanoseconds())


def delete_trace(client: Connection, name: str) -> None:
    """Deletes a stored trace.

    Args:
        name: `traces/{id}`.

    Example:
        >>> client.delete_trace(trace.name)
    """
    client._summarizer.DeleteTrace(api.DeleteTraceRequest(name=name))


def read_steps(client: Connection, trace: str, row: int, around: int = 10) -> api.ReadStepsResponse:
    """The `steps` and `rewards` around one row of a stored trace, within its episode.

    Args:
        trace: `traces/{id}`.
        row: Its place in the trace, from 0.
        around: Steps on each side, up to 100.

    Example:
        >>> client.read_steps(summary.trace, 40).steps
    """
    return client._summarizer.ReadSteps(api.ReadStepsRequest(trace=trace, row=row, around=around))


def rename(client: Connection, name: str, title: str) -> None:
    """Gives a stored trace or report another display name.

    Args:
        name: With its collection, such as `summaries/{id}`.
        title: One line of up to 200 characters.

    Example:
        >>> client.rename(summary.name, "After the fix")
    """
    client._summarizer.Rename(api.RenameRequest(name=name, display_name=title))


def suggest_predicates(
    client: Connection, trace: AnyTrace, columns: Columns | None = None
) -> api.SuggestPredicateSpecResponse:
    """A predicate spec to start from: a `spec` message, and its `yaml`.

    Args:
        trace: A file, a DataFrame, a dictionary of arrays [steps, ...], or a stored trace.
        columns: Which column is what, such as `{"action": "move"}`.

    Example:
        >>> print(client.suggest_predicates(frame).yaml)
    """
    with ExitStack() as uploads:
        request = api.SuggestPredicateSpecRequest(trace=trace_name(client, trace, columns, uploads))
        return client._summarizer.SuggestPredicateSpec(request)


def check_predicates(
    client: Connection, trace: AnyTrace, predicates: AnySpec, columns: Columns | None = None
) -> SpecReport:
    """How well predicates fit a trace. Nothing is stored.

    Args:
        trace: A file, a DataFrame, a dictionary of arrays [steps, ...], or a stored trace.
        predicates: A YAML file, its bytes, a message, or `predicateSpecs/{id}`.
        columns: Which column is what, such as `{"action": "move"}`.

    Example:
        >>> client.check_predicates(frame, policylens.sample("lunarlander.yaml"))
    """
    request = api.CheckPredicateSpecRequest(predicates=predicate_source(predicates))
    with ExitStack() as uploads:
        request.trace = trace_name(client, trace, columns, uploads)
        return client._summarizer.CheckPredicateSpec(request)


def store_predicates(
    client: Connection, predicates: AnySpec, name: str, *, request_id: str = ""
) -> PredicateSpec:
    """Stores predicates as `predicateSpecs/{name}`.

    Args:
        predicates: A YAML file, its bytes, a message, or `predicateSpecs/{id}`.
        name: Its id.
        request_id: Makes a repeated call store only one spec.

    Example:
        >>> client.store_predicates(policylens.sample("lunarlander.yaml"), "landing")
    """
    request = api.CreatePredicateSpecRequest(
        predicate_spec_id=name, predicates=predicate_source(predicates), request_id=request_id
    )
    return client._summarizer.CreatePredicateSpec(request)


def get_predicates(client: Connection, name: str) -> PredicateSpec:
    """A stored predicate spec.

    Args:
        name: `predicateSpecs/{id}`.

    Example:
        >>> client.get_predicates("predicateSpecs/landing")
    """
    return client._summarizer.GetPredicateSpec(api.GetPredicateSpecRequest(name=name))


def list_predicates(client: Connection) -> list[PredicateSpec]:
    """The stored predicate specs.

    Example:
        >>> [spec.name for spec in client.list_predicates()]
    """
    request = api.ListPredicateSpecsRequest()
    return all_pages(client._summarizer.ListPredicateSpecs, request, "predicate_specs")


def delete_predicates(client: Connection, name: str) -> None:
    """Deletes a stored predicate spec.

    Args:
        name: `predicateSpecs/{id}`.

    Example:
        >>> client.delete_predicates("predicateSpecs/landing")
    """
    client._summarizer.DeletePredicateSpec(api.DeletePredicateSpecRequest(name=name))


def trace_name(
    client: Connection, trace: AnyTrace, columns: Columns | None, uploads: ExitStack
) -> str:
    """The stored trace's name. A file is uploaded, and deleted when `uploads` closes."""
    if isinstance(trace, api.Trace):
        return trace.name
    if name := stored_name(trace, "traces/"):
        if columns:
            raise invalid(f"the columns of {name} were chosen when it was uploaded")
        return name
    name = upload_trace(client, trace, columns).name
    uploads.callback(_discard, client, name)
    return name


def _discard(client: Connection, trace: str) -> None:
    with suppress(PolicyLensError):  # it must not hide the call's own result or error
        delete_trace(client, trace)


def stored_name(given: Any, collection: str) -> str | None:
    """`traces/run.csv` is a file, and so is anything else that exists."""
    if not isinstance(given, str | os.PathLike):
        return None
    text: str = os.fspath(given)
    bare = text.removeprefix(collection)
    if bare != text and "." not in bare and "/" not in bare and not Path(text).exists():
        return text
    return None


def predicate_source(predicates: AnySpec | None) -> api.PredicateSource:
    """`predicates` as a request carries them. A file is read."""
    if predicates is None or isinstance(predicates, PredicateSpec):
        return api.PredicateSource(spec=predicates)
    if isinstance(predicates, bytes):
        return api.PredicateSource(yaml=predicates)
    if name := stored_name(predicates, "predicateSpecs/"):
        return api.PredicateSource(name=name)
    with Path(predicates).open("rb") as file:
        return api.PredicateSource(yaml=file.read(MAX_SPEC_BYTES))


def _summary_field(summary: AnySummary) -> dict[str, Any]:
    if isinstance(summary, Summary):
        return {"summary": summary.message}
    if isinstance(summary, summary_pb2.Summary):
        return {"summary": summary}
    if name := stored_name(summary, "summaries/"):
        return {"name": name}
    return {"summary": read_summary(summary)}


@contextmanager
def as_file(given: FilePath | Table) -> Iterator[tuple[Path, str]]:
    """The file to upload and its name. A data set's folder travels as a zip of its data files."""
    if is_table(given):
        with tempfile.TemporaryDirectory() as folder:
            path = write_table(given, Path(folder))
            yield path, path.name
        return
    if not isinstance(given, str | os.PathLike):
        kind = type(given).__name__
        raise invalid(f"a trace is a path, a DataFrame or a dictionary of arrays, not a {kind}")
    path = Path(given)
    name = (path.name or path.resolve().name).encode(errors="replace").decode()
    if not path.is_dir():
        if not path.stat().st_size:
            raise invalid(f"{name} is empty, or is not a regular file")
        yield path, name
        return
    with tempfile.NamedTemporaryFile() as file:
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            for member in sorted(path.rglob("*")):
                if any(map(member.relative_to(path).match, DATA_SET_FILES)):
                    archive.write(member, member.relative_to(path))
        file.flush()
        yield Path(file.name), f"{name}.zip"
