"""Read in a child process, with bounds on its time and memory.

One damaged byte can make the HDF5 library loop for ever, or the Parquet library abort, and a file
can lie about its size. None of that may take the server with it.
"""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server.child import ChildKilledError, call_in_child
from policylens_server.errors import InvalidInputError
from policylens_server.scratch import needing_room, scratch_folder
from policylens_server.traces import direct, limits, stored
from policylens_server.traces.columns import Columns
from policylens_server.traces.trace import ColumnUse, Feature


def convert(path: Path, filename: str, columns: Columns, out: Path) -> None:
    _ask(path, filename, out, columns=vars(columns))


def convert_here(path: Path, filename: str, columns: Columns, out: Path) -> None:
    trace = direct.read_trace(path, filename, columns)
    with needing_room("keep the trace"), out.open("wb") as file:
        stored.save(trace, file)


def read_columns(path: Path, filename: str) -> tuple[ColumnUse, ...]:
    with scratch_folder() as folder:
        _ask(path, filename, out := folder / "columns.json")
        return tuple(ColumnUse(*column) for column in json.loads(out.read_bytes()))


def read_states(path: Path, filename: str, features: Sequence[Feature]) -> NDArray[np.float64]:
    """They are mapped from a file, so only the columns that are read take memory."""
    with scratch_folder() as folder:
        out = folder / "states.npy"
        _ask(path, filename, out, features=list(map(dataclasses.asdict, features)))
        return np.asarray(np.load(out, mmap_mode="r", allow_pickle=False))


def _ask(path: Path, filename: str, out: Path, **wanted: Any) -> None:
    seconds = limits.cpu_seconds(path.stat().st_size)
    request = json.dumps(
        wanted | {"path": str(path), "filename": filename, "out": str(out)}, default=list
    )
    try:
        call_in_child(
            f"{__name__}:_answer",
            request.encode(),
            seconds=10 * seconds,  # for systems that cannot limit processor time
            cpu_seconds=seconds,
            memory=limits.MAX_READER_BYTES,
        )
    except ChildKilledError:
        raise InvalidInputError(
            f"it is damaged or too large: its reader crashed, or used up its {seconds} s"
        ) from None


def _answer(encoded: bytes) -> bytes:
    request = json.loads(encoded)
    path, filename, out = Path(request["path"]), request["filename"], Path(request["out"])
    if "columns" in request:
        convert_here(path, filename, Columns(**request["columns"]), out)
    elif "features" not in request:
        out.write_text(
            json.dumps(list(map(dataclasses.astuple, direct.read_columns(path, filename))))
        )
    else:
        features = [Feature(f["name"], tuple(f["categories"])) for f in request["features"]]
        states = direct.read_states(path, filename, features)
        with needing_room("keep the states"):
            np.save(out, states)
    return b""
