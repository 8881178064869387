"""Runs an analysis of stored traces where it cannot exhaust the server."""

import json
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import Message

from policylens_server.cancellation import check_cancelled
from policylens_server.child import (
    ChildKilledError,
    ProgressCallback,
    call_in_child,
    report_progress,
)
from policylens_server.errors import LimitError
from policylens_server.scratch import needing_room, scratch_folder
from policylens_server.summarizer.library import Library
from policylens_server.traces import stored
from policylens_server.traces.trace import Trace

# Smaller traces are analyzed in the calling thread. They cannot need much memory, and starting a
# process would take about as long as the work.
CHILD_FROM_BYTES = 4 * 2**20
MAX_SECONDS = 3600
Request = TypeVar("Request", bound=Message)
Result = TypeVar("Result", bound=Message)


class Analyzer:
    def __init__(self, library: Library, memory: int) -> None:
        self.library, self.memory = library, memory

    def run(
        self,
        analysis: Callable[[Request, list[Trace], ProgressCallback], Result],
        request: Request,
        traces: Sequence[str],
        kind: type[Result],
        progress: ProgressCallback | None = None,
    ) -> Result:
        """What `analysis`, a module's top-level function, makes of the named traces.

        Call it from a `ThreadPool`. Only a job gives `progress`.
        """

        def report(done: float, stage: str) -> None:
            check_cancelled()
            if progress:
                progress(done, stage)

        with needing_room("open the trace"), scratch_folder() as folder:
            paths = [folder / str(index) for index in range(len(traces))]
            for name, path in zip(traces, paths, strict=True):
                self.library.traces.download_steps(self.library.traces.id(name), path)
            if sum(path.stat().st_size for path in paths) < CHILD_FROM_BYTES:
                return analysis(request, list(map(stored.load, paths)), report)
            header = json.dumps([_name(analysis), _name(type(request)), list(map(str, paths))])
            try:
                result = call_in_child(
                    _name(_answer),
                    f"{header}\n".encode() + request.SerializeToString(),
                    seconds=MAX_SECONDS,
                    memory=self.memory,
                    progress=progress,
                )
            except ChildKilledError:
                raise LimitError(
                    f"the work was stopped: it took over {MAX_SECONDS} s, or the machine ran out "
                    "of memory; use fewer steps or features"
                ) from None
        return kind.FromString(result)


def _name(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def _answer(encoded: bytes) -> bytes:
    header, _, body = encoded.partition(b"\n")
    analysis, kind, paths = json.loads(header)
    request = pkgutil.resolve_name(kind).FromString(body)
    traces = [stored.load(Path(path)) for path in paths]
    result: Message = pkgutil.resolve_name(analysis)(request, traces, report_progress)
    return result.SerializeToString()
