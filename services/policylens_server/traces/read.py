"""Read a user's file as a trace, or as states to locate. docs/traces.md describes the formats."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import RefusedError
from policylens_server.traces import direct, isolated
from policylens_server.traces.columns import Columns
from policylens_server.traces.table import quote
from policylens_server.traces.trace import Feature, Trace

__all__ = ["Columns", "read_states", "read_trace"]


def read_trace(path: Path, filename: str, columns: Columns = Columns()) -> Trace:  # noqa: B008
    """`path` holds the upload; `filename` is the user's name for it, which gives its format."""
    with _naming(filename):
        read = isolated.read_trace if direct.format_of(filename).fragile else direct.read_trace
        return read(path, filename, columns)


def read_states(path: Path, filename: str, features: Sequence[Feature]) -> NDArray[np.float64]:
    """A row per row of the file, in its order. A category that `features` lacks becomes -1."""
    with _naming(filename):
        read = isolated.read_states if direct.format_of(filename).fragile else direct.read_states
        return read(path, filename, features)


@contextmanager
def _naming(filename: str) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        name = filename if filename.isprintable() and len(filename) < 200 else quote(filename)
        raise type(error)(f"{name}: {error}") from error
