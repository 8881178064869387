"""Calls one function in a child process, with bounds on its time and memory.

Work goes there when it could crash, hang or exhaust the server, or needs torch.
"""

import json
import os
import pkgutil
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from policylens_server import errors
from policylens_server.cancellation import check_cancelled
from policylens_server.machine import container_bytes
from policylens_server.scratch import needing_room, scratch_folder

# The two processes talk through these files, since libraries may print.
REQUEST, RESULT, REFUSAL, PROGRESS = "request", "result", "refusal", "progress"
MAX_CHILDREN = 3  # at a time, besides those of jobs
POLL_SECONDS = 0.1
_places = threading.Semaphore(MAX_CHILDREN)

ProgressCallback = Callable[[float, str], None]  # the share that is done, and the stage


class ChildError(Exception):
    """The child gave no answer. Unless a subclass says why, the fault is ours."""


class ChildKilledError(ChildError):
    """A signal ended it: it crashed, or used up its time."""


class ChildTimeoutError(ChildKilledError):
    """It was killed at its deadline."""


def call_in_child(
    function: str,
    request: bytes,
    *,
    seconds: int,
    memory: int,
    cpu_seconds: int | None = None,
    progress: ProgressCallback | None = None,
) -> bytes:
    """What `function`, named as `module:name`, returns for `request`. Its refusals are raised here.

    `memory` is in bytes. It and `cpu_seconds` are enforced only on Linux. Called from a
    `ThreadPool`, it kills the child when the caller is cancelled.

    A call waits its turn for one of `MAX_CHILDREN` places. Only a job gives `progress`, which then
    gets what the function passes to `report_progress`. A job takes no place: the number of workers
    already bounds jobs, and a long one would keep uploads waiting.
    """
    # Kubernetes kills every process of a container that passes its limit.
    memory = min(memory, container_bytes() * 3 // 4)
    with (
        nullcontext() if progress else _place(),
        needing_room("start a child process"),
        scratch_folder() as folder,
    ):
        (folder / REQUEST).write_bytes(request)
        arguments = map(str, (function, memory, cpu_seconds or seconds, os.getpid()))
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # A child that is killed cannot remove its temporary files, so they go here.
            env=os.environ | {"TMPDIR": str(folder), "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C is for the parent, which decides what becomes of the work
        ) as child:
            try:
                output = _wait(child, seconds, folder, progress)
            finally:
                child.kill()
        if output is None:
            raise ChildTimeoutError(f"{function} took over {seconds} s")
        if child.returncode:
            kind = ChildKilledError if child.returncode < 0 else ChildError
            raise kind(f"{function} failed: {output.decode(errors='replace')}")
        if (folder / REFUSAL).exists():
            refusal, message = json.loads((folder / REFUSAL).read_bytes())
            raise getattr(errors, refusal)(message)
        return (folder / RESULT).read_bytes()


def report_progress(done: float, stage: str) -> None:
    """For the function in the child to call."""
    draft = _own_folder() / f"{PROGRESS}.draft"
    draft.write_text(json.dumps([done, stage]))
    draft.replace(_own_folder() / PROGRESS)


@contextmanager
def _place() -> Iterator[None]:
    while not _places.acquire(timeout=POLL_SECONDS):
        check_cancelled()
    try:
        yield
    finally:
        _places.release()


def _wait(
    child: subprocess.Popen[bytes], seconds: int, folder: Path, progress: ProgressCallback | None
) -> bytes | None:
    """What the child printed, or None if its time ran out."""
    deadline, reported = time.monotonic() + seconds, ""
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return child.communicate(timeout=POLL_SECONDS)[0]
        check_cancelled()
        with suppress(FileNotFoundError):
            if progress and (latest := (folder / PROGRESS).read_text()) != reported:
                reported = latest
                progress(*json.loads(latest))
    return None


def _own_folder() -> Path:
    return Path(os.environ["TMPDIR"])


def _limit(memory: int, cpu_seconds: int) -> None:
    import resource

    for kind, bound in (
        (resource.RLIMIT_CPU, cpu_seconds),
        (resource.RLIMIT_DATA, memory),
        (resource.RLIMIT_CORE, 0),
    ):
        ceiling = resource.getrlimit(kind)[1]
        bound = bound if ceiling == resource.RLIM_INFINITY else min(bound, ceiling)
        resource.setrlimit(kind, (bound, bound))
    with suppress(OSError):  # if the machine runs out of memory, the kernel should pick the child
        Path("/proc/self/oom_score_adj").write_text("1000")


def end_with(parent: int, folder: Path | None = None) -> None:
    """Ends this process when `parent` does, which if killed can neither stop it nor tidy up."""
    while os.getppid() == parent:
        time.sleep(0.5)
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _answer(function: str, memory: int, cpu_seconds: int, parent: int) -> None:
    threading.Thread(target=end_with, args=[parent], daemon=True).start()
    if sys.platform == "linux":
        _limit(memory, cpu_seconds)
    folder = _own_folder()
    try:
        result = pkgutil.resolve_name(function)((folder / REQUEST).read_bytes())
        with needing_room("keep a result"):
            (folder / RESULT).write_bytes(result)
    except MemoryError:
        message = f"it takes more than {memory:,} bytes of memory, the limit"
        (folder / REFUSAL).write_text(json.dumps([errors.LimitError.__name__, message]))
    except errors.RefusedError as error:
        (folder / REFUSAL).write_text(json.dumps([type(error).__name__, str(error)]))


if __name__ == "__main__":
    _answer(sys.argv[1], *map(int, sys.argv[2:]))
