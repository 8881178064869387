"""Sends a trace along with a call about a model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens._connection import Connection, Request, upload_parts
from policylens._summarizer import AnyTrace, Columns, as_file, stored_name
from policylens.v1.models_pb2 import ReadStatesRequest, TraceInput
from policylens.v1.summarizer_pb2 import Trace, TraceColumns


class States(NamedTuple):
    """Some of the user's own, on which an export is checked."""

    values: NDArray[Any]  # [n, features]
    shapes: list[tuple[int, ...]]  # of each image or grid among the features, where that is known
    names: Sequence[str] = ()  # of the features, if they come from a trace


def sample_states(client: Connection, given: Any, columns: Columns | None) -> States:
    """Of a trace, or of an array [steps, ...]."""
    if isinstance(given, np.ndarray):
        return States(given.reshape(len(given), -1), [given.shape[1:]])
    with with_trace(ReadStatesRequest, given, columns) as requests:
        reply = client._models.ReadStates(requests)
    values = np.reshape(reply.values, (-1, len(reply.feature_names)))
    return States(values, [tuple(shape.sizes) for shape in reply.shapes], reply.feature_names)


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
