"""Choose a file's format by its name, and read it in this process."""

import csv
import errno
import gzip
import importlib
import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path, PurePath
from traceback import walk_tb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens_common.recordings import TEXT_START
from policylens_server.errors import InvalidInputError, RefusedError, UnavailableError
from policylens_server.traces.assemble import assemble_states, assemble_trace
from policylens_server.traces.column_uses import likely_uses
from policylens_server.traces.columns import (
    AMOUNTS,
    OBSERVATIONS,
    ROLES,
    Columns,
    name_observations,
    split,
)
from policylens_server.traces.formats.packed import unpacked
from policylens_server.traces.limits import MAX_NAME_LENGTH, check_lengths, check_size, room_for
from policylens_server.traces.spaces import apply_spaces
from policylens_server.traces.table import Table, plain, with_composed_text
from policylens_server.traces.trace import ColumnUse, Feature, Trace


class Format(NamedTuple):
    title: str
    module: str  # imported only when it is needed: h5py and pyarrow are slow to load
    suffixes: tuple[str, ...]
    fragile: bool = False  # a damaged file can crash or hang its parser


_FORMATS = (
    Format("CSV", "delimited", (".csv", ".tsv", ".txt")),
    Format("JSON", "json_lines", (".jsonl", ".ndjson", ".json")),
    Format("NPZ", "npz", (".npz",)),
    Format("Parquet", "parquet", (".parquet", ".pq"), fragile=True),
    Format("HDF5", "hdf5", (".hdf5", ".h5"), fragile=True),
    Format("a zipped data set", "folders", (".zip",), fragile=True),
    Format("an ML-Agents demonstration", "ml_agents", (".demo",)),
)
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_PARSERS = re.compile(r"gzip|h5py|pyarrow|zipfile|numpy\.lib\._?format")
_FAULTS_OF_THE_MACHINE = (errno.EACCES, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOENT)


def format_of(filename: str) -> Format:
    suffix = PurePath(filename.lower().removesuffix(".gz")).suffix
    for known in _FORMATS:
        if suffix in known.suffixes:
            return known
    if suffix in _PICKLES:
        raise InvalidInputError(
            "a pickle could run code when read; load it yourself and save plain arrays with "
            "np.savez(path, observations=..., actions=...), or a table with DataFrame.to_csv"
        )
    suffixes = ", ".join(suffix for known in _FORMATS for suffix in known.suffixes)
    raise InvalidInputError(f"a trace's name must end in one of {suffixes}")


def read_trace(path: Path, filename: str, columns: Columns) -> Trace:
    with room_for(columns.policy_values):
        actions = [columns.action] if columns.action else columns.having("action", AMOUNTS)
        table = _read_table(path, filename, actions or ROLES["action"])
        if not table.steps:
            raise InvalidInputError("it has no steps")
        return assemble_trace(table, columns)


def read_columns(path: Path, filename: str) -> tuple[ColumnUse, ...]:
    return likely_uses(_read_table(path, filename, ROLES["action"]))


def read_states(path: Path, filename: str, features: Sequence[Feature]) -> NDArray[np.float64]:
    table = _read_table(path, filename, [*(f.name for f in features), *OBSERVATIONS])
    if not table.steps:
        raise InvalidInputError("it has no states")
    return assemble_states(table, features)


def _read_table(path: Path, filename: str, expected: Sequence[str]) -> Table:
    title, module, *_ = format_of(filename)
    check_size(unpacked_bytes=path.stat().st_size)
    if not path.stat().st_size:
        raise InvalidInputError("it is empty")
    with path.open("rb") as start:
        if module == "npz" and start.read(len(TEXT_START)) == TEXT_START:
            module = "delimited"  # its Recorder was never closed
    read: Callable[..., Table] = importlib.import_module(f"{__package__}.formats.{module}").read
    try:
        zipped = filename.lower().endswith(".gz")
        with unpacked(gzip.GzipFile(path)) if zipped else nullcontext(path) as file:
            table = read(file, _knows(expected)) if module == "delimited" else read(file)
    except (RefusedError, MemoryError):
        raise
    except UnicodeError as error:
        raise InvalidInputError("its text is not UTF-8; save it as UTF-8") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UnavailableError("the server has no room on its disk to unpack it") from error
        if not _is_damage(error):
            raise
        cause = " ".join(str(error).replace(str(path), filename).split())[:120]
        raise InvalidInputError(f"it cannot be read as {title}: {cause!r}") from error
    check_size(table.steps, len(table.columns))
    check_lengths([*(c.name for c in table.columns), *table.feature_names, *table.action_names])
    return name_observations(apply_spaces(with_composed_text(table)))


def _is_damage(error: Exception) -> bool:
    """Parsers raise a dozen kinds of error for a damaged file, so go by where it was raised."""
    if isinstance(error, OSError) and error.errno in _FAULTS_OF_THE_MACHINE:
        return False
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return isinstance(error, csv.Error) or any(map(_PARSERS.match, modules))


def _knows(expected: Sequence[str]) -> Callable[[str], bool]:
    """Whether a cell is one of the names, or a part of one: `action_0`, `obs.speed`."""
    names = {plain(name) or name for name in expected}

    def is_header(cell: str) -> bool:
        cell = cell[:MAX_NAME_LENGTH]
        heads = [head for head, tail in split(cell) if tail.isdecimal() or f"{head}.{tail}" == cell]
        return any((plain(name) or name) in names for name in [cell, *heads])

    return is_header
