"""Calls of InferenceService."""

import queue
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import islice
from typing import Any, Self, TypedDict, Unpack

import grpc
from numpy.typing import ArrayLike

from policylens._explanation import Explanation
from policylens._frames import DeltaEncoder, Frame, history, masked
from policylens._many import ManyStream
from policylens._models import ModelCalls, pinned
from policylens.v1 import inference_pb2 as api
from policylens.v1.audit_pb2 import AuditReport, AuditRequest
from policylens.v1.inference_pb2_grpc import InferenceServiceStub
from policylens.v1.jobs_pb2 import Progress
from policylens_common.constants import OPTIONAL
from policylens_common.errors import PolicyLensError

BATCH = 256  # frames a call

Record = bool | str | Mapping[str, Any]  # the last has the fields of RecordOptions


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
    smallest_change: bool


class InferenceCalls(ModelCalls):
    @cached_property
    def _inference(self) -> InferenceServiceStub:
        return InferenceServiceStub(self.channel)

    def explain(
        self,
        model: str,
        frames: Frame | Iterable[Frame],
        *,
        action_mask: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> Explanation:
        """The decision of `model` on the last of `frames`, which are oldest first.

        A frame is uint8 [H, W, 3] or a PNG's bytes. A policy on feature vectors takes a state
        instead: [features], or a dictionary. One alone will do. `action_mask` [actions] says which
        actions an imported policy may take.

            e = client.explain("lander", state, reasons=True)
        """
        request = api.ExplainRequest(
            model=model, frames=history(frames, action_mask), options=options_message(options)
        )
        return Explanation(self._inference.Explain(request), asked_for(options))

    def stream(self, model: str, *, record: Record = False, **options: Unpack[Options]) -> "Stream":
        """For the frames or states of a game, one by one. The server keeps the history.

        with client.stream("pong") as stream:
            action = stream.explain(frame).action

        With `record`, the server stores the steps as a trace, whose name is `stream.trace` once
        the stream is closed. Give True, a title, or `{"display_name": ..., "max_steps": ...}`.
        """
        return Stream(self._inference, model, options, record)

    def stream_many(self, model: str, games: int, **options: Unpack[Options]) -> ManyStream:
        """For all the `games` of a vector environment, in one message a step each way.

        with client.stream_many("pong", 64) as games:
            actions = games.explain(frames, restarted).actions
        """
        opening = api.StreamManyRequest(model=model, games=games, options=options_message(options))
        return ManyStream(self._inference, opening, asked_for(options))

    def explain_episode(
        self, model: str, frames: Iterable[Frame], **options: Unpack[Options]
    ) -> list[Explanation]:
        """A decision for each frame or state of a recorded game, as a stream would give it."""
        found = self.get_model(model)
        if found.imported.recurrent:  # its state must carry over from the first frame
            with self.stream(pinned(found), **options) as stream:
                return [stream.explain(frame) for frame in frames]
        explanations: list[Explanation] = []
        recent: list[Frame] = []
        # Copied as they come, since a generator may yield one buffer again and again.
        remaining, settings = map(deepcopy, frames), options_message(options)
        while part := list(islice(remaining, BATCH)):
            encoder = DeltaEncoder()
            request = api.BatchExplainRequest(
                model=pinned(found), lead_in=len(recent), options=settings
            )
            request.frames.extend(map(encoder.encode, recent + part))
            replies = self._inference.BatchExplain(request).explanations
            explanations += [Explanation(reply, asked_for(options)) for reply in replies]
            recent = part[-found.history :]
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
        """Measures a model's explanations against labels, and against its own behaviour.

        It examines so many `decisions` of a game that starts from `seed`, or of the uploaded set
        of frames that `annotations` names. `on_progress` is told of each stage.
        """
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
        hide: Iterable[str | tuple[int, int, int, int]] = (),
        set: Mapping[str, float] | None = None,
        action_mask: ArrayLike | None = None,
        **options: Unpack[Options],
    ) -> tuple[Explanation, Explanation]:
        """The decision on `frames` as `explain` gives it, and with part of them changed.

        `hide` lists concepts, or regions as (left, top, width, height), to paint out. For a policy
        on feature vectors, `set` gives features new values, and a hidden one gets its mean.
        """
        request = api.WhatIfRequest(
            model=model,
            frames=history(frames, action_mask),
            set_features=set,
            options=options_message(options),
        )
        for hidden in [hide] if isinstance(hide, str) else hide:
            if isinstance(hidden, str):
                request.hidden_concepts.append(hidden)
            else:
                left, top, width, height = hidden
                request.hidden_regions.add(left=left, top=top, width=width, height=height)
        reply, fields = self._inference.WhatIf(request), asked_for(options)
        return Explanation(reply.actual, fields), Explanation(reply.imagined, fields)

    def render_episode(
        self,
        header: api.EpisodeHeader,
        steps: Iterable[api.EpisodeStep],
        on_progress: Callable[[int], None] | None = None,
    ) -> dict[str, bytes]:
        """The episode's `video` (MP4), `report` and `graph` (HTML).

        `on_progress` gets the number of steps drawn so far.
        """
        files: dict[str, list[bytes]] = {}
        for name, chunk in self.render_episode_chunks(header, steps, on_progress):
            files.setdefault(name, []).append(chunk)
        return {name: b"".join(chunks) for name, chunks in files.items()}

    def render_episode_chunks(
        self,
        header: api.EpisodeHeader,
        steps: Iterable[api.EpisodeStep],
        on_progress: Callable[[int], None] | None = None,
    ) -> Iterator[tuple[str, bytes]]:
        """As `render_episode`, for a long one: each file's name, with a chunk of it at a time."""

        def requests() -> Iterator[api.RenderEpisodeRequest]:
            yield api.RenderEpisodeRequest(header=header)
            yield from (api.RenderEpisodeRequest(step=step) for step in steps)

        for reply in self._inference.RenderEpisode(requests()):
            if reply.file:
                yield reply.File.Name(reply.file).removeprefix("FILE_").lower(), reply.chunk
            elif on_progress:
                on_progress(reply.steps_drawn)


class StreamState:
    """What a stream keeps between frames. A refused frame raises, and the stream can go on."""

    def __init__(self, model: str, options: Options, record: Record = False) -> None:
        self._opening = api.StreamExplainRequest(model=model, options=options_message(options))
        if record is not False:
            given = {"display_name": record} if isinstance(record, str) else record
            self._opening.record.CopyFrom(api.RecordOptions(**({} if given is True else given)))
        self.trace = ""  # `traces/{id}`, once a recording has been stored
        self._record, self._unsaved = record is not False, False
        self._answered = True  # if not, the stream broke off, and cannot be asked for its trace
        self._outcome: api.StepOutcome | None = None
        self._encoder, self._new_episode = DeltaEncoder(), False
        self._fields = asked_for(options)

    def new_episode(self) -> None:
        """The next frame is the first of a game."""
        self._new_episode = True

    def report(
        self,
        reward: float | None = None,
        terminated: bool = False,
        truncated: bool = False,
        *,
        lives: int | None = None,
    ) -> None:
        """What followed the last action, for the recording. It travels with the next frame.

        Args:
            reward: The action's reward.
            terminated: The episode has ended, so the next frame starts a new one.
            truncated: The same, but it was cut short.
            lives: How many are left, so that `diagnose` can tell when one is lost.
        """
        if reward is not None and not abs(float(reward)) <= 1e100:
            cause = f"the reward is {reward}, but must be a finite number"
            raise PolicyLensError(grpc.StatusCode.INVALID_ARGUMENT, cause)
        self._new_episode |= bool(terminated or truncated)
        if self._record:
            self._outcome = api.StepOutcome(
                reward=None if reward is None else float(reward),
                terminated=bool(terminated),
                truncated=bool(truncated),
                lives=None if lives is None else int(lives),
            )

    def _finish_request(self) -> api.StreamExplainRequest:
        self._unsaved = False
        return api.StreamExplainRequest(outcome=self._outcome, finish_recording=True)

    def _accept_trace(self, reply: api.StreamExplainResponse | None) -> None:
        self.trace = self._checked(reply).trace

    def _request(
        self, frame: Frame, action_mask: ArrayLike | None = None
    ) -> api.StreamExplainRequest:
        request = api.StreamExplainRequest(
            frame=masked(self._encoder.encode(frame), action_mask), new_episode=self._new_episode
        )
        request.MergeFrom(self._opening)
        if self._outcome is not None:
            request.outcome.CopyFrom(self._outcome)
        self._outcome, self._answered = None, False
        return request

    def _accept(self, reply: api.StreamExplainResponse | None) -> Explanation:
        self._answered = reply is not None
        explanation = self._checked(reply).explanation
        self._opening.Clear()
        self._new_episode, self._unsaved = False, self._record
        return Explanation(explanation, self._fields)

    def _checked(self, reply: api.StreamExplainResponse | None) -> api.StreamExplainResponse:
        if reply is None:
            raise PolicyLensError(grpc.StatusCode.FAILED_PRECONDITION, "the stream has ended")
        if reply.HasField("error"):
            self._encoder.forget()
            raise PolicyLensError.from_status(reply.error)
        return reply


class Stream(StreamState):
    """For one thread at a time."""

    def __init__(
        self, stub: InferenceServiceStub, model: str, options: Options, record: Record = False
    ) -> None:
        super().__init__(model, options, record)
        self._requests: queue.SimpleQueue[api.StreamExplainRequest | None] = queue.SimpleQueue()
        self._replies = stub.StreamExplain(iter(self._requests.get, None))

    def explain(self, frame: Frame, action_mask: ArrayLike | None = None) -> Explanation:
        """The decision on the next frame, uint8 [H, W, 3], or state, [features]."""
        self._requests.put(self._request(frame, action_mask))
        return self._accept(next(self._replies, None))

    def close(self) -> None:
        """Ends the stream, and frees its history on the server. A recording is stored first."""
        try:
            if self._unsaved and self._answered:
                self._requests.put(self._finish_request())
                self._accept_trace(next(self._replies, None))
        finally:
            self._requests.put(None)
            self._replies.close()  # type: ignore[attr-defined]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def asked_for(options: Options) -> frozenset[str]:
    """The fields that a reply will have; none if the options do not narrow them."""
    fields = set(options.get("fields") or ())
    if fields:
        fields |= {name for name in OPTIONAL if options.get(name)}
    if fields & {"patches", "concept_votes", "earlier_masks"}:
        fields.add("source")  # it has their sizes
    return frozenset(fields)


def options_message(options: Options) -> api.ExplainOptions:
    settings = {name: value for name, value in options.items() if name != "fields"}
    if fields := asked_for(options):
        settings["read_mask"] = {"paths": sorted(fields)}
    return api.ExplainOptions(**settings)  # type: ignore[arg-type]
