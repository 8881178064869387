"""Calls of InferenceService."""

import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Self, TypedDict, Unpack

import grpc

from policylens.connection import Connection
from policylens.errors import PolicyLensError
from policylens.explanation import Explanation
from policylens.frames import DeltaEncoder, Frame, history
from policylens.v1 import inference_pb2 as api
from policylens.v1.inference_pb2_grpc import InferenceServiceStub


class Options(TypedDict, total=False):
    """ExplainOptions in inference.proto describes each."""

    fields: Sequence[str]  # its `read_mask`
    sample: bool
    seed: int
    earlier_masks: bool
    reasons: bool
    features: bool
    overlay: bool
    foil: int


class InferenceCalls(Connection):
    @cached_property
    def _inference(self) -> InferenceServiceStub:
        return InferenceServiceStub(self.channel)

    def explain(
        self, model: str, frames: Frame | Iterable[Frame], **options: Unpack[Options]
    ) -> Explanation:
        """The decision on the last of `frames`, which are oldest first."""
        request = api.ExplainRequest(model=model, frames=history(frames), options=_message(options))
        return Explanation(self._inference.Explain(request))

    def stream(self, model: str, **options: Unpack[Options]) -> "Stream":
        """For the frames of a game, one by one. The server keeps the history."""
        return Stream(self._inference, model, _message(options))

    def what_if(
        self,
        model: str,
        frames: Frame | Iterable[Frame],
        *,
        hide: Iterable[str | tuple[int, int, int, int]],
        **options: Unpack[Options],
    ) -> tuple[Explanation, Explanation]:
        """The decision as it is, and with concepts or (left, top, width, height) painted out."""
        request = api.WhatIfRequest(model=model, frames=history(frames), options=_message(options))
        for hidden in [hide] if isinstance(hide, str) else hide:
            if isinstance(hidden, str):
                request.hidden_concepts.append(hidden)
            else:
                left, top, width, height = hidden
                request.hidden_regions.add(left=left, top=top, width=width, height=height)
        reply = self._inference.WhatIf(request)
        return Explanation(reply.actual), Explanation(reply.imagined)

    def render_episode(
        self,
        header: api.EpisodeHeader,
        steps: Iterable[api.EpisodeStep],
        on_progress: Callable[[int], None] | None = None,
    ) -> dict[str, bytes]:
        """The episode's `video` (MP4), `report` and `graph` (HTML).

        `on_progress` gets the number of steps drawn so far.
        """

        def requests() -> Iterator[api.RenderEpisodeRequest]:
            yield api.RenderEpisodeRequest(header=header)
            yield from (api.RenderEpisodeRequest(step=step) for step in steps)

        files: dict[str, list[bytes]] = {}
        for reply in self._inference.RenderEpisode(requests()):
            if reply.file:
                name = reply.File.Name(reply.file).removeprefix("FILE_").lower()
                files.setdefault(name, []).append(reply.chunk)
            elif on_progress:
                on_progress(reply.steps_drawn)
        return {name: b"".join(chunks) for name, chunks in files.items()}


class Stream:
    """For one thread at a time. A refused frame raises, and the stream can go on."""

    def __init__(self, stub: InferenceServiceStub, model: str, options: api.ExplainOptions) -> None:
        self._requests: queue.SimpleQueue[api.StreamExplainRequest | None] = queue.SimpleQueue()
        self._replies = stub.StreamExplain(iter(self._requests.get, None))
        self._next = api.StreamExplainRequest(model=model, options=options)
        self._encoder = DeltaEncoder()

    def explain(self, frame: Frame) -> Explanation:
        self._next.frame.CopyFrom(self._encoder.encode(frame))
        request, self._next = self._next, api.StreamExplainRequest()
        self._requests.put(request)
        reply = next(self._replies, None)
        if reply is None:
            raise PolicyLensError(grpc.StatusCode.FAILED_PRECONDITION, "the stream has ended")
        if reply.HasField("error"):
            self._encoder.forget()
            self._next.new_episode = request.new_episode
            raise PolicyLensError.from_status(reply.error)
        return Explanation(reply.explanation)

    def new_episode(self) -> None:
        """The next frame is the first of a game."""
        self._next.new_episode = True

    def close(self) -> None:
        self._requests.put(None)
        self._replies.close()  # type: ignore[attr-defined]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _message(options: Options) -> api.ExplainOptions:
    settings = dict(options)
    if fields := options.get("fields"):
        settings["read_mask"] = {"paths": fields}
    settings.pop("fields", None)
    return api.ExplainOptions(**settings)  # type: ignore[arg-type]
