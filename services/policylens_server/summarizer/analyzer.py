"""Runs an analysis of stored traces where it cannot exhaust the server."""

import json
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, TypeVar

from google.protobuf.message import Message

from policylens.v1.models_pb2 import Model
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

if TYPE_CHECKING:
    from policylens_server.policies.policy import Policy

DESCRIPTION = "description.pb"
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
        analysis: Callable[Concatenate[Request, list[Trace], ProgressCallback, ...], Result],
        request: Request,
        traces: Sequence[str],
        kind: type[Result],
        progress: ProgressCallback | None = None,
        models: Sequence[str] = (),
    ) -> Result:
        """What `analysis`, a module's top-level function, makes of the named traces.

        Call it from a `ThreadPool`. Only a job gives `progress`. For each of `models`, `analysis`
        gets a further argument: its `Policy`.
        """

        def report(done: float, stage: str) -> None:
            check_cancelled()
            if progress:
                progress(done, stage)

        with needing_room("open the trace"), scratch_folder() as folder:
            paths = [folder / str(index) for index in range(len(traces))]
            for name, path in zip(traces, paths, strict=True):
                self.library.traces.download_steps(self.library.traces.id(name), path)
            homes = [self._download(name, folder / f"model-{n}") for n, name in enumerate(models)]
            if sum(path.stat().st_size for path in paths) < CHILD_FROM_BYTES:
                return analysis(request, list(map(stored.load, paths)), report, *map(_open, homes))
            places = [list(map(str, own)) for own in (paths, homes)]
            header = json.dumps([_name(analysis), _name(type(request)), *places])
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

    def _download(self, name: str, folder: Path) -> Path:
        model = self.library.models.get(name)
        folder.mkdir()
        (folder / DESCRIPTION).write_bytes(model.SerializeToString())
        for file in model.files:
            (folder / file).write_bytes(self.library.models.read(model, file))
        return folder


def _open(folder: Path) -> "Policy":
    # ONNX Runtime is slow to load, and most analyses run no model.
    from policylens_server.policies.kinds import open_policy
    from policylens_server.policies.sessions import choose_runtime

    model = Model.FromString((folder / DESCRIPTION).read_bytes())
    return open_policy(model, lambda file: (folder / file).read_bytes(), choose_runtime("cpu", 1))


def _name(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def _answer(encoded: bytes) -> bytes:
    header, _, body = encoded.partition(b"\n")
    analysis, kind, paths, homes = json.loads(header)
    request = pkgutil.resolve_name(kind).FromString(body)
    traces = [stored.load(Path(path)) for path in paths]
    policies = [_open(Path(home)) for home in homes]
    result: Message = pkgutil.resolve_name(analysis)(request, traces, report_progress, *policies)
    return result.SerializeToString()
