"""Sends a trace along with a call about a model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from policylens._connection import Request, upload_parts
from policylens._summarizer import AnyTrace, Columns, as_file, stored_name
from policylens.v1.models_pb2 import TraceInput
from policylens.v1.summarizer_pb2 import Trace, TraceColumns


@contextmanager
def trace_input(
    trace: AnyTrace, columns: Columns | None
) -> Iterator[tuple[TraceInput, Path | None]]:
    """The message that names `trace`, and the file to send with it unless it is stored."""
    chosen = TraceColumns(**columns) if isinstance(columns, Mapping) else columns
    if isinstance(trace, Trace):
        yield TraceInput(name=trace.name), None
    elif name := stored_name(trace, "traces/"):
        yield TraceInput(name=name), None
    else:
        with as_file(trace) as (path, filename):
            yield TraceInput(filename=filename, columns=chosen), path


@contextmanager
def with_trace(
    kind: Callable[..., Request], trace: AnyTrace | None, columns: Columns | None, **header: Any
) -> Iterator[Iterator[Request]]:
    """The messages of a call whose request has a `trace`, and then that trace's chunks."""
    if trace is None:
        yield iter([kind(**header)])
        return
    with trace_input(trace, columns) as (given, path):
        header["trace"] = given
        yield upload_parts(kind, path, **header) if path else iter([kind(**header)])
