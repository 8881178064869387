"""Read in a child process, with bounds on its time and memory.

One damaged byte can make the HDF5 library loop for ever, or the Parquet library abort, and a file
can lie about its size. None of that may take the server with it.
"""

import dataclasses
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server.child import ChildKilledError, ChildTimeoutError, call_in_child
from policylens_server.errors import InvalidInputError
from policylens_server.traces import direct, limits, stored
from policylens_server.traces.columns import Columns
from policylens_server.traces.trace import Feature, Trace


def read_trace(path: Path, filename: str, columns: Columns) -> Trace:
    return stored.from_bytes(_ask(path, filename, columns=vars(columns)))


def read_states(path: Path, filename: str, features: Sequence[Feature]) -> NDArray[np.float64]:
    result = _ask(path, filename, features=list(map(dataclasses.asdict, features)))
    return np.asarray(np.load(io.BytesIO(result), allow_pickle=False))


def _ask(path: Path, filename: str, **wanted: Any) -> bytes:
    seconds = limits.cpu_seconds(path.stat().st_size)
    request = json.dumps(wanted | {"path": str(path), "filename": filename}, default=list)
    try:
        return call_in_child(
            f"{__name__}:_answer",
            request.encode(),
            seconds=10 * seconds,  # the bound where the system offers none on processor time
            cpu_seconds=seconds,
            memory=limits.MAX_READER_BYTES,
        )
    except (ChildKilledError, ChildTimeoutError):
        raise InvalidInputError(
            f"it is damaged or too large: its reader crashed, or used up its {seconds} s"
        ) from None


def _answer(encoded: bytes) -> bytes:
    request = json.loads(encoded)
    source = Path(request["path"]), request["filename"]
    if "columns" in request:
        return stored.to_bytes(direct.read_trace(*source, Columns(**request["columns"])))
    features = [Feature(f["name"], tuple(f["categories"])) for f in request["features"]]
    result = io.BytesIO()
    np.save(result, direct.read_states(*source, features))
    return result.getvalue()
