"""A parsed trace as the service stores it: an NPZ of plain arrays, one of which holds JSON."""

import dataclasses
import io
import json
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from policylens_server.errors import CorruptDataError, PreconditionError
from policylens_server.traces.trace import Action, ActionRanges, ColumnUse, Feature, Trace

FORMAT_VERSION = 1

_ARRAYS = (
    *("states", "actions", "endings", "rewards", "values"),
    *("probabilities", "q_values", "continuous_actions"),
)


def to_bytes(trace: Trace) -> bytes:
    buffer = io.BytesIO()
    save(trace, buffer)
    return buffer.getvalue()


def from_bytes(data: bytes) -> Trace:
    return load(io.BytesIO(data))


def save(trace: Trace, file: BinaryIO) -> None:
    """The same trace always gives the same bytes."""
    header = {
        "format_version": FORMAT_VERSION,
        "features": [dataclasses.asdict(feature) for feature in trace.features],
        "action_table": [dataclasses.asdict(action) for action in trace.action_table],
        "action_ranges": trace.action_ranges and dataclasses.asdict(trace.action_ranges),
        "notes": trace.notes,
        "columns": [dataclasses.astuple(column) for column in trace.columns],
    }
    arrays = {name: array for name in _ARRAYS if (array := getattr(trace, name)) is not None}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(file, allow_pickle=False, **arrays)


def load(file: Path | BinaryIO, outline: bool = False) -> Trace:
    """An outline has the endings, but no rows of any other array, and so takes little memory."""
    try:
        with np.load(file, allow_pickle=False) as stored:
            header = json.loads(stored["header"].tobytes())
            if (version := header["format_version"]) > FORMAT_VERSION:
                raise PreconditionError(
                    f"the trace is stored in format {version}, which needs a later PolicyLens"
                )
            arrays: dict[str, Any] = {
                name: np.empty(0) if outline and name != "endings" else stored[name]
                for name in _ARRAYS
                if name in stored
            }
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise CorruptDataError("the stored trace is damaged; upload it again") from error
    arrays["states"] = np.asfortranarray(arrays["states"])  # version 0.1.0 stored them by row
    ranges = header["action_ranges"]
    return Trace(
        features=tuple(
            Feature(f["name"], tuple(f["categories"]), f.get("label", ""))
            for f in header["features"]
        ),
        action_table=tuple(Action(a["number"], a["name"]) for a in header["action_table"]),
        action_ranges=ranges
        and ActionRanges(tuple(ranges["names"]), tuple(map(tuple, ranges["cuts"]))),
        notes=tuple(header["notes"]),
        columns=tuple(ColumnUse(*column) for column in header.get("columns", ())),
        **arrays,
    )
