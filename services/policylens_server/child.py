"""Calls one function in a child process, with bounds on its time and memory.

Work goes there when it could crash or hang the server, or needs torch.
"""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

from policylens_server import errors

REQUEST, RESULT, REFUSAL = "request", "result", "refusal"  # files, since libraries may print


class ChildError(Exception):
    """The child gave no answer. Unless a subclass says why, the fault is ours."""


class ChildTimeoutError(ChildError):
    """It ran out of time."""


class ChildKilledError(ChildError):
    """A signal ended it: it crashed, or used up its processor time."""


def call_in_child(
    function: str, request: bytes, *, seconds: int, memory: int, cpu_seconds: int | None = None
) -> bytes:
    """What `function`, named as `module:name`, returns for `request`. Its refusals are raised here.

    `memory` is in bytes. It and `cpu_seconds` are enforced only on Linux.
    """
    with tempfile.TemporaryDirectory(prefix="policylens-") as name:
        folder = Path(name)
        (folder / REQUEST).write_bytes(request)
        arguments = map(str, (function, folder, memory, cpu_seconds or seconds))
        try:
            child = subprocess.run(
                [sys.executable, "-P", "-m", __name__, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                # A child that is killed cannot remove its temporary files, so they go here.
                env=os.environ | {"TMPDIR": name, "OPENBLAS_NUM_THREADS": "1"},
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise ChildTimeoutError(f"{function} took over {seconds} s") from None
        if child.returncode:
            kind = ChildKilledError if child.returncode < 0 else ChildError
            raise kind(f"{function} failed: {child.stderr.decode(errors='replace')}")
        if (folder / REFUSAL).exists():
            refusal, message = json.loads((folder / REFUSAL).read_bytes())
            raise getattr(errors, refusal)(message)
        return (folder / RESULT).read_bytes()


def _answer(function: str, folder: Path, memory: int, cpu_seconds: int) -> None:
    if sys.platform == "linux":
        import resource

        for kind, bound in (
            (resource.RLIMIT_CPU, cpu_seconds),
            (resource.RLIMIT_DATA, memory),
            (resource.RLIMIT_CORE, 0),
        ):
            ceiling = resource.getrlimit(kind)[1]
            bound = bound if ceiling == resource.RLIM_INFINITY else min(bound, ceiling)
            resource.setrlimit(kind, (bound, bound))
    try:
        result = pkgutil.resolve_name(function)((folder / REQUEST).read_bytes())
        (folder / RESULT).write_bytes(result)
    except MemoryError:
        message = f"it takes more than {memory:,} bytes of memory, the limit"
        (folder / REFUSAL).write_text(json.dumps([errors.LimitError.__name__, message]))
    except errors.RefusedError as error:
        (folder / REFUSAL).write_text(json.dumps([type(error).__name__, str(error)]))


if __name__ == "__main__":
    _answer(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
