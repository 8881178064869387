"""Read a user's file as a trace, or as states to locate. docs/traces.md describes the formats."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import RefusedError, naming
from policylens_server.scratch import scratch_folder
from policylens_server.traces import direct, isolated, stored
from policylens_server.traces.columns import Columns
from policylens_server.traces.table import quote
from policylens_server.traces.trace import ColumnUse, Feature, Trace

__all__ = ["Columns", "convert_trace", "read_columns", "read_states", "read_trace"]

CHILD_FROM_BYTES = 16 * 2**20  # unpacked; a reader needs several times its file's size in memory


def convert_trace(path: Path, filename: str, columns: Columns, out: Path) -> None:
    """Writes the trace to `out`, as it is stored.

    `path` holds the upload; `filename` is the user's name for it, which gives its format.
    """
    with naming(_shown(filename), RefusedError):
        convert = isolated.convert if _needs_child(path, filename) else isolated.convert_here
        convert(path, filename, columns, out)


def read_trace(path: Path, filename: str, columns: Columns = Columns()) -> Trace:  # noqa: B008
    """What the service would store, in this process's memory."""
    with scratch_folder() as folder:
        convert_trace(path, filename, columns, folder / "trace")
        return stored.load(folder / "trace")


def read_columns(path: Path, filename: str) -> tuple[ColumnUse, ...]:
    with naming(_shown(filename), RefusedError):
        read = isolated.read_columns if _needs_child(path, filename) else direct.read_columns
        return read(path, filename)


def read_states(path: Path, filename: str, features: Sequence[Feature]) -> NDArray[np.float64]:
    """A row per row of the file, in its order. A category that `features` lacks becomes -1."""
    with naming(_shown(filename), RefusedError):
        read = isolated.read_states if _needs_child(path, filename) else direct.read_states
        return read(path, filename, features)


def _needs_child(path: Path, filename: str) -> bool:
    if direct.format_of(filename).fragile or filename.lower().endswith(".gz"):
        return True  # a gzip file does not say reliably how large it is
    if path.stat().st_size >= CHILD_FROM_BYTES:
        return True
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # its reader reports any damage
        return sum(member.file_size for member in archive.infolist()) >= CHILD_FROM_BYTES
    return False


def _shown(filename: str) -> str:
    return filename if filename.isprintable() and len(filename) < 200 else quote(filename)
