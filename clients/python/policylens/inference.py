"""Calls of InferenceService."""

import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Self, TypedDict, Unpack

import grpc

from policylens.errors import PolicyLensError
from policylens.explanation import Explanation
from policylens.frames import MAX_HISTORY, DeltaEncoder, Frame, history
from policylens.models import ModelCalls, pinned
from policylens.v1 import inference_pb2 as api
from policylens.v1.audit_pb2 import AuditReport, AuditRequest
from policylens.v1.inference_pb2_grpc import InferenceServiceStub
from policylens.v1.jobs_pb2 import Progress

BATCH = 256  # frames a call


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


class InferenceCalls(ModelCalls):
    @cached_property
    def _inference(self) -> InferenceServiceStub:
        return InferenceServiceStub(self.channel)

    def explain(
        self, model: str, frames: Frame | Iterable[Frame], **options: Unpack[Options]
    ) -> Explanation:
        """The decision on the last of `frames`, which are oldest first."""
        request = api.ExplainRequest(
            model=model, frames=history(frames), options=options_message(options)
        )
        return Explanation(self._inference.Explain(request))

    def stream(self, model: str, **options: Unpack[Options]) -> "Stream":
        """For the frames of a game, one by one. The server keeps the history."""
        return Stream(self._inference, model, options)

    def explain_episode(
        self, model: str, frames: Iterable[Frame], **options: Unpack[Options]
    ) -> list[Explanation]:
        """A decision for each frame of a recorded game: quicker than a stream, and the same."""
        explanations: list[Explanation] = []
        recent: list[Frame] = []
        remaining, settings = iter(frames), options_message(options)
        model = pinned(self.get_model(model))
        while part := list(islice(remaining, BATCH)):
            encoder = DeltaEncoder()
            request = api.BatchExplainRequest(model=model, lead_in=len(recent), options=settings)
            request.frames.extend(map(encoder.encode, recent + part))
            explanations += map(Explanation, self._inference.BatchExplain(request).explanations)
            recent = part[-MAX_HISTORY:]
            if settings.HasField("seed"):  # or every part would get the same draws
                settings.seed ^= len(explanations) << 32
        return explanations

    def audit(
        self,
        model: str,
        *,
        decisions: int = 30,
        seed: int = 0,
        annotations: str = "",
        on_progress: Callable[[Progress], None] | None = None,
    ) -> AuditReport:
        """Measures the model's explanations against labels, and against its own behaviour."""
        request = AuditRequest(
            model=model, decisions=decisions, seed=seed, annotation_set=annotations
        )
        for reply in self._inference.Audit(request):
            if on_progress and reply.HasField("progress"):
                on_progress(reply.progress)
        return reply.report

    def what_if(
        self,
        model: str,
        frames: Frame | Iterable[Frame],
        *,
        hide: Iterable[str | tuple[int, int, int, int]],
        **options: Unpack[Options],
    ) -> tuple[Explanation, Explanation]:
        """The decision as it is, and with concepts or (left, top, width, height) painted out."""
        request = api.WhatIfRequest(
            model=model, frames=history(frames), options=options_message(options)
        )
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


class StreamState:
    """What a stream keeps between frames. A refused frame raises, and the stream can go on."""

    def __init__(self, model: str, options: Options) -> None:
        self._opening = api.StreamExplainRequest(model=model, options=options_message(options))
        self._encoder, self._new_episode = DeltaEncoder(), False

    def new_episode(self) -> None:
        """The next frame is the first of a game."""
        self._new_episode = True

    def _request(self, frame: Frame) -> api.StreamExplainRequest:
        request = api.StreamExplainRequest(
            frame=self._encoder.encode(frame), new_episode=self._new_episode
        )
        request.MergeFrom(self._opening)
        return request

    def _accept(self, reply: api.StreamExplainResponse | None) -> Explanation:
        if reply is None:
            raise PolicyLensError(grpc.StatusCode.FAILED_PRECONDITION, "the stream has ended")
        if reply.HasField("error"):
            self._encoder.forget()
            raise PolicyLensError.from_status(reply.error)
        self._opening.Clear()
        self._new_episode = False
        return Explanation(reply.explanation)


class Stream(StreamState):
    """For one thread at a time."""

    def __init__(self, stub: InferenceServiceStub, model: str, options: Options) -> None:
        super().__init__(model, options)
        self._requests: queue.SimpleQueue[api.StreamExplainRequest | None] = queue.SimpleQueue()
        self._replies = stub.StreamExplain(iter(self._requests.get, None))

    def explain(self, frame: Frame) -> Explanation:
        self._requests.put(self._request(frame))
        return self._accept(next(self._replies, None))

    def close(self) -> None:
        self._requests.put(None)
        self._replies.close()  # type: ignore[attr-defined]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def options_message(options: Options) -> api.ExplainOptions:
    settings = dict(options)
    if fields := options.get("fields"):
        settings["read_mask"] = {"paths": fields}
    settings.pop("fields", None)
    return api.ExplainOptions(**settings)  # type: ignore[arg-type]
