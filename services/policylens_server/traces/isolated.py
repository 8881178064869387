"""Read in a child process, with bounds on its time and memory.

One damaged byte can make the HDF5 library loop for ever, or the Parquet library abort, and a file
can lie about its size. None of that may take the server with it.
"""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server import errors
from policylens_server.traces import direct, limits, stored
from policylens_server.traces.columns import Columns
from policylens_server.traces.trace import Feature, Trace


def read_trace(path: Path, filename: str, columns: Columns) -> Trace:
    with _child(path, filename, {"columns": vars(columns)}) as result:
        return stored.from_bytes(result.read_bytes())


def read_states(path: Path, filename: str, features: Sequence[Feature]) -> NDArray[np.float64]:
    with _child(path, filename, {"features": list(map(dataclasses.asdict, features))}) as result:
        return np.asarray(np.load(result, allow_pickle=False))


@contextmanager
def _child(path: Path, filename: str, request: dict[str, Any]) -> Iterator[Path]:
    seconds = limits.cpu_seconds(path.stat().st_size)
    with tempfile.TemporaryDirectory(prefix="policylens-") as folder:
        result, refusal = Path(folder, "result"), Path(folder, "refusal")
        request |= {"path": str(path), "filename": filename, "seconds": seconds}
        request |= {"folder": folder, "bytes": limits.MAX_READER_BYTES}
        try:
            child = subprocess.run(
                [sys.executable, "-P", "-m", __name__],
                input=json.dumps(request, default=list).encode(),
                capture_output=True,
                # A child that is killed cannot remove what it unpacked, so it unpacks here.
                env=os.environ | {"TMPDIR": folder, "OPENBLAS_NUM_THREADS": "1"},
                timeout=seconds * 10,  # the bound where the system offers none on CPU time
            )
        except subprocess.TimeoutExpired:
            child = None
        if child is None or child.returncode < 0:
            raise errors.InvalidInputError(
                f"it is damaged or too large: its reader crashed, or used up its {seconds} s"
            )
        if child.returncode:
            raise RuntimeError(f"the trace reader failed: {child.stderr.decode(errors='replace')}")
        if refusal.exists():
            kind, message = json.loads(refusal.read_bytes())
            raise getattr(errors, kind)(message)
        yield result


def _main() -> None:
    request = json.load(sys.stdin)
    if sys.platform == "linux":
        import resource

        for kind, bound in (
            (resource.RLIMIT_CPU, request["seconds"]),
            (resource.RLIMIT_DATA, request["bytes"]),
            (resource.RLIMIT_CORE, 0),
        ):
            ceiling = resource.getrlimit(kind)[1]
            bound = bound if ceiling == resource.RLIM_INFINITY else min(bound, ceiling)
            resource.setrlimit(kind, (bound, bound))
    source, folder = (Path(request["path"]), request["filename"]), Path(request["folder"])
    try:
        with (folder / "result").open("wb") as result:
            if "columns" in request:
                trace = direct.read_trace(*source, Columns(**request["columns"]))
                result.write(stored.to_bytes(trace))
            else:
                features = [Feature(f["name"], tuple(f["categories"])) for f in request["features"]]
                np.save(result, direct.read_states(*source, features))
    except MemoryError:
        message = f"reading it takes more than {request['bytes']:,} bytes of memory, the limit"
        (folder / "refusal").write_text(json.dumps([errors.LimitError.__name__, message]))
    except errors.RefusedError as error:
        (folder / "refusal").write_text(json.dumps([type(error).__name__, str(error)]))


if __name__ == "__main__":
    _main()
