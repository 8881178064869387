"""Read a user's file as a trace, or as states to locate. docs/traces.md describes the formats."""

import gzip
import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError, RefusedError
from policylens_server.traces.assemble import assemble_states, assemble_trace
from policylens_server.traces.columns import OBSERVATIONS, ROLES, Columns, name_observations, split
from policylens_server.traces.formats.packed import unpacked
from policylens_server.traces.limits import check_size
from policylens_server.traces.table import Table, plain, quote
from policylens_server.traces.trace import Feature, Trace

__all__ = ["Columns", "read_states", "read_trace"]

# Each is imported when it is needed: h5py and Parquet are slow to load.
_FORMATS = {
    ".csv": ("CSV", "delimited"),
    ".tsv": ("TSV", "delimited"),
    ".txt": ("CSV", "delimited"),
    ".parquet": ("Parquet", "parquet"),
    ".pq": ("Parquet", "parquet"),
    ".jsonl": ("JSON Lines", "json_lines"),
    ".ndjson": ("JSON Lines", "json_lines"),
    ".json": ("JSON Lines", "json_lines"),
    ".npz": ("NPZ", "npz"),
    ".hdf5": ("HDF5", "hdf5"),
    ".h5": ("HDF5", "hdf5"),
    ".zip": ("a Minari data set", "minari_zip"),
}
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")


def read_trace(path: Path, filename: str, columns: Columns = Columns()) -> Trace:  # noqa: B008
    """`path` holds the upload; `filename` is the user's name for it, which gives its format."""
    with _naming(filename):
        table = _read_table(path, filename, [columns.action] if columns.action else ROLES["action"])
        if not table.steps:
            raise InvalidInputError("it has no steps")
        return assemble_trace(table, columns)


def read_states(path: Path, filename: str, features: Sequence[Feature]) -> NDArray[np.float64]:
    """A row per row of the file, in its order. A category that `features` lacks becomes -1."""
    with _naming(filename):
        table = _read_table(path, filename, [*(f.name for f in features), *OBSERVATIONS])
        if not table.steps:
            raise InvalidInputError("it has no states")
        return assemble_states(table, features)


def _read_table(path: Path, filename: str, expected: Sequence[str]) -> Table:
    suffix = PurePath(filename.lower().removesuffix(".gz")).suffix
    if suffix in _PICKLES:
        raise InvalidInputError(
            "a pickle could run code when read; load it yourself and save plain arrays with "
            "np.savez(path, observations=..., actions=...), or a table with DataFrame.to_csv"
        )
    if suffix not in _FORMATS:
        raise InvalidInputError(f"a trace's name must end in one of {', '.join(_FORMATS)}")
    title, module = _FORMATS[suffix]
    check_size(unpacked_bytes=path.stat().st_size)
    if not path.stat().st_size:
        raise InvalidInputError("it is empty")
    read: Callable[..., Table] = importlib.import_module(f"{__package__}.formats.{module}").read
    try:
        zipped = filename.lower().endswith(".gz")
        with unpacked(gzip.GzipFile(path)) if zipped else nullcontext(path) as file:
            table = read(file, _knows(expected)) if module == "delimited" else read(file)
    except RefusedError:
        raise
    except UnicodeDecodeError as error:
        raise InvalidInputError("its text is not UTF-8; save it as UTF-8") from error
    except Exception as error:  # the parsers raise a dozen kinds of error for a damaged file
        cause = " ".join(str(error).replace(str(path), filename).split())[:120]
        raise InvalidInputError(f"it cannot be read as {title}: {cause!r}") from error
    check_size(table.steps, len(table.columns))
    return name_observations(table)


def _knows(expected: Sequence[str]) -> Callable[[str], bool]:
    """Whether a cell is one of the names, or a part of one: `action_0`, `obs.speed`."""
    names = {plain(name) or name for name in expected}

    def is_header(cell: str) -> bool:
        cell = cell[:400]
        heads = [head for head, tail in split(cell) if tail.isdecimal() or f"{head}.{tail}" == cell]
        return any((plain(name) or name) in names for name in [cell, *heads])

    return is_header


@contextmanager
def _naming(filename: str) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        name = filename if filename.isprintable() and len(filename) < 200 else quote(filename)
        raise type(error)(f"{name}: {error}") from error
