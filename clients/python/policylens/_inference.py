"""Calls of InferenceService."""

import queue
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import closing
from copy import deepcopy
from itertools import islice
from typing import Any

import grpc
from numpy.typing import ArrayLike

from policylens._closing import Closing
from policylens._connection import Connection, final_report
from policylens._explanation import Explanation
from policylens._frames import DeltaEncoder, Frame, history, masked
from policylens._many import ManyStream
from policylens._models import get_model, pinned
from policylens._progress import given_or_shown, in_notebook, stage_progress
from policylens._tables import rows_of
from policylens.v1 import inference_pb2 as api
from policylens.v1.audit_pb2 import AuditReport, AuditRequest
from policylens.v1.inference_pb2_grpc import InferenceServiceStub
from policylens.v1.jobs_pb2 import Progress
from policylens.v1.models_pb2 import Model
from policylens_common.constants import OPTIONAL
from policylens_common.errors import PolicyLensError, invalid

BATCH = 256  # frames a call

Record = bool | str | Mapping[str, Any]  # the last has the fields of RecordOptions
Hidden = Iterable[str | tuple[int, int, int, int]]  # concepts, or (left, top, width, height)


def explain(
    client: Connection,
    model: str,
    frames: Frame | Iterable[Frame],
    *,
    first: bool = False,
    action_mask: ArrayLike | None = None,
    fields: Sequence[str] = (),
    sample: bool = False,
    seed: int | None = None,
    earlier_masks: bool = False,
    reasons: bool = False,
    features: bool = False,
    overlay: bool = False,
    foil: int | None = None,
    smallest_change: bool = False,
) -> Explanation:
    """The decision of `model` on the last of `frames`.

    In a notebook it also asks for what it draws, unless `fields` is given: `reasons`, and
    `features` or `overlay`.

    Args:
        model: Such as `pong`, or `pong@2` to pin a version.
        frames: One, or several with the oldest first. A frame is uint8 [H, W, 3] or a PNG's
            bytes. A policy on feature vectors takes states instead: [features], or a
            dictionary or pandas Series, which is read by name.
        first: The episode began with `frames[0]`. Without this, a model needs `model.history`
            frames, and a recurrent policy is refused.
        action_mask: [actions]: which of them an imported policy may take.
        fields: Computes only these fields of the explanation, such as `["action"]`.
        sample: Draws the action from the policy, instead of taking the most probable.
        seed: Makes the draws repeatable.
        earlier_masks: Adds the masks of the earlier frames.
        reasons: Adds `sentence`, and each vote for the action over its foil.
        features: Adds what the agent saw, as a row of a trace.
        overlay: Adds a PNG of the frame or grid, with its votes.
        foil: The action that `reasons` and `overlay` compare with. By default, the most probable
            one that moves another way.
        smallest_change: Adds the least change to one feature that changes the action.

    Example:
        >>> e = client.explain("lander", frame.iloc[40], reasons=True)
        >>> print(e.sentence)
        >>> e.bias + e.concept_votes.sum(0)  # equals e.logits, [actions]
    """
    options = explain_options(
        fields, sample, seed, earlier_masks, reasons, features, overlay, foil, smallest_change
    )
    sent = history(frames, action_mask, first)
    add_what_is_drawn(options, sent)
    request = api.ExplainRequest(model=model, frames=sent, options=options, first=first)
    return Explanation(client._inference.Explain(request), options.read_mask.paths)


def add_what_is_drawn(options: api.ExplainOptions, sent: Sequence[api.Frame]) -> None:
    """In a notebook, one decision comes with its sentence, and its values or its picture."""
    if in_notebook() and not options.read_mask.paths:
        on_frames = bool(sent) and not sent[-1].HasField("features")
        options.reasons = True
        options.overlay |= on_frames
        options.features |= not on_frames


def stream(
    client: Connection,
    model: str,
    *,
    record: Record = False,
    rewind: int = 0,
    fields: Sequence[str] = (),
    sample: bool = False,
    seed: int | None = None,
    earlier_masks: bool = False,
    reasons: bool = False,
    features: bool = False,
    overlay: bool = False,
    foil: int | None = None,
    smallest_change: bool = False,
) -> "Stream":
    """For the frames or states of a game, one by one. The server keeps the history.

    The other options are those of `explain`.

    Args:
        model: Such as `pong`, or `pong@2` to pin a version.
        record: Stores the steps as a trace, whose name is `stream.trace` once the stream is closed.
            Give True, a title, or `{"display_name": ..., "max_steps": ...}`.
        rewind: How many steps `stream.what_if` can go back.

    Example:
        >>> with client.stream("pong") as stream:
        ...     actions = [stream.explain(screen).action for screen in screens]
    """
    options = explain_options(
        fields, sample, seed, earlier_masks, reasons, features, overlay, foil, smallest_change
    )
    return Stream(client._inference, model, options, record, rewind)


def stream_many(
    client: Connection,
    model: str,
    games: int,
    *,
    fields: Sequence[str] = (),
    sample: bool = False,
    seed: int | None = None,
    earlier_masks: bool = False,
    reasons: bool = False,
    features: bool = False,
    overlay: bool = False,
    foil: int | None = None,
    smallest_change: bool = False,
) -> ManyStream:
    """For all the games of a vector environment, in one message a step each way.

    The other options are those of `explain`.

    Args:
        model: Such as `pong`, or `pong@2` to pin a version.
        games: How many step together.

    Example:
        >>> with client.stream_many("lander", 64) as games:
        ...     actions = games.explain(frame.iloc[:64]).actions
    """
    options = explain_options(
        fields, sample, seed, earlier_masks, reasons, features, overlay, foil, smallest_change
    )
    opening = api.StreamManyRequest(model=model, games=games, options=options)
    return ManyStream(client._inference, opening)


def explain_episode(
    client: Connection,
    model: str,
    frames: Iterable[Frame],
    *,
    fields: Sequence[str] = (),
    sample: bool = False,
    seed: int | None = None,
    earlier_masks: bool = False,
    reasons: bool = False,
    features: bool = False,
    overlay: bool = False,
    foil: int | None = None,
    smallest_change: bool = False,
) -> list[Explanation]:
    """A decision for each frame or state of a recorded game, as a stream would give it.

    The other options are those of `explain`.

    Args:
        model: Such as `pong`, or `pong@2` to pin a version.
        frames: From the episode's start: uint8 [steps, H, W, 3], states [steps, features], a
            DataFrame, a dictionary of arrays, or any iterable of what `explain` takes.

    Example:
        >>> [e.action_name for e in client.explain_episode("pong", screens)]
    """
    options = explain_options(
        fields, sample, seed, earlier_masks, reasons, features, overlay, foil, smallest_change
    )
    with closing(_counted(rows_of(frames))) as counted:
        return explain_each(client, get_model(client, model), counted, options)


def _counted(frames: Iterable[Frame]) -> Generator[Frame, None, None]:
    total = len(frames) if isinstance(frames, Sized) else 0
    with given_or_shown(None, stage_progress) as tell:
        for done, frame in enumerate(frames):
            if tell:
                tell(Progress(stage="explaining", done=done, total=total))
            yield frame


def explain_each(
    client: Connection, model: Model, frames: Iterable[Frame], options: api.ExplainOptions
) -> list[Explanation]:
    """`explain_episode`, for a caller that has the model and the options' message."""
    if model.imported.recurrent:  # its state must carry over from the first frame
        with Stream(client._inference, pinned(model), options) as game:
            return [game.explain(frame) for frame in frames]
    explanations: list[Explanation] = []
    recent: list[Frame] = []
    # Copied as they come, since a generator may yield one buffer again and again.
    remaining = map(deepcopy, frames)
    while part := list(islice(remaining, BATCH)):
        encoder = DeltaEncoder()
        request = api.BatchExplainRequest(model=pinned(model), lead_in=len(recent), options=options)
        request.frames.extend(map(encoder.encode, recent + part))
        replies = client._inference.BatchExplain(request).explanations
        explanations += [Explanation(reply, options.read_mask.paths) for reply in replies]
        recent = part[-model.history :]
        if options.HasField("seed"):  # or every part would get the same draws
            options.seed ^= len(explanations) << 32
    return explanations


def audit(
    client: Connection,
    model: str,
    *,
    decisions: int = 30,
    seed: int = 0,
    annotations: str = "",
    on_progress: Callable[[Progress], None] | None = None,
) -> AuditReport:
    """Measures a model's explanations against labels, and against its own behaviour.

    Args:
        model: A model on frames.
        decisions: How many to examine.
        seed: Of the game that it plays.
        annotations: An uploaded set of frames, to examine in place of a game.
        on_progress: Is told of each stage.

    Example:
        >>> report = client.audit("pong", decisions=5)
    """
    request = AuditRequest(model=model, decisions=decisions, seed=seed, annotation_set=annotations)
    report: AuditReport = final_report(client._inference.Audit(request), on_progress)
    return report


def what_if(
    client: Connection,
    model: str,
    frames: Frame | Iterable[Frame],
    *,
    hide: Hidden = (),
    set: Mapping[str, float] | None = None,
    first: bool = False,
    action_mask: ArrayLike | None = None,
    fields: Sequence[str] = (),
    sample: bool = False,
    seed: int | None = None,
    earlier_masks: bool = False,
    reasons: bool = False,
    features: bool = False,
    overlay: bool = False,
    foil: int | None = None,
    smallest_change: bool = False,
) -> tuple[Explanation, Explanation]:
    """The decision as `explain` gives it, and then with part of the input changed.

    The other options are those of `explain`.

    Args:
        model: Such as `pong`, or `pong@2` to pin a version.
        frames: One frame or state, or several, as for `explain`.
        hide: Concepts, or regions as (left, top, width, height), to paint out. A feature is hidden
            as it is for votes.
        set: New values for features, by name.

    Example:
        >>> actual, imagined = client.what_if("lander", frame.iloc[40], set={"y_velocity": 0})
    """
    options = explain_options(
        fields, sample, seed, earlier_masks, reasons, features, overlay, foil, smallest_change
    )
    sent = history(frames, action_mask, first)
    add_what_is_drawn(options, sent)
    request = _change(hide, set, options)
    request.model, request.first = model, first
    request.frames.extend(sent)
    return _both(client._inference.WhatIf(request), options)


def _change(
    hide: Hidden, changes: Mapping[str, float] | None, options: api.ExplainOptions
) -> api.WhatIfRequest:
    request = api.WhatIfRequest(set_features=changes, options=options)
    for hidden in [hide] if isinstance(hide, str) else hide:
        if isinstance(hidden, str):
            request.hidden_concepts.append(hidden)
        else:
            left, top, width, height = hidden
            request.hidden_regions.add(left=left, top=top, width=width, height=height)
    return request


def _both(
    reply: api.WhatIfResponse, options: api.ExplainOptions
) -> tuple[Explanation, Explanation]:
    fields = options.read_mask.paths
    return Explanation(reply.actual, fields), Explanation(reply.imagined, fields)


def render_episode(
    client: Connection,
    header: api.EpisodeHeader,
    steps: Iterable[api.EpisodeStep],
    on_progress: Callable[[int], None] | None = None,
) -> dict[str, bytes]:
    """An episode's `video` (MP4), `report` and `graph` (HTML), as bytes by those names.

    `policylens.episodes.write_report` makes these arguments for you.

    Args:
        header: The model, a title, and the summary of the episode's trace.
        steps: Each one's frame, explanation with reasons, reward and node.
        on_progress: Gets the number of steps drawn so far.

    Example:
        >>> Path("episode.mp4").write_bytes(client.render_episode(header, steps)["video"])
    """
    files: dict[str, list[bytes]] = {}
    for name, chunk in render_episode_chunks(client, header, steps, on_progress):
        files.setdefault(name, []).append(chunk)
    return {name: b"".join(chunks) for name, chunks in files.items()}


def render_episode_chunks(
    client: Connection,
    header: api.EpisodeHeader,
    steps: Iterable[api.EpisodeStep],
    on_progress: Callable[[int], None] | None = None,
) -> Iterator[tuple[str, bytes]]:
    """As `render_episode`, for a long one: each file's name, with a chunk of it at a time.

    Args:
        header: The model, a title, and the summary of the episode's trace.
        steps: Each one's frame, explanation with reasons, reward and node.
        on_progress: Gets the number of steps drawn so far.

    Example:
        >>> for name, chunk in client.render_episode_chunks(header, steps):
        ...     files[name].write(chunk)
    """

    def requests() -> Iterator[api.RenderEpisodeRequest]:
        yield api.RenderEpisodeRequest(header=header)
        yield from (api.RenderEpisodeRequest(step=step) for step in steps)

    for reply in client._inference.RenderEpisode(requests()):
        if reply.file:
            yield reply.File.Name(reply.file).removeprefix("FILE_").lower(), reply.chunk
        elif on_progress:
            on_progress(reply.steps_drawn)


class StreamState:
    """What a stream keeps between frames. A refused frame raises, and the stream can go on."""

    def __init__(
        self, model: str, options: api.ExplainOptions, record: Record, rewind: int
    ) -> None:
        self._opening = api.StreamExplainRequest(model=model, options=options, rewind=rewind)
        self._options = options
        if record is not False:
            given = {"display_name": record} if isinstance(record, str) else record
            self._opening.record.CopyFrom(api.RecordOptions(**({} if given is True else given)))
        self.trace = ""  # `traces/{id}`, once a recording has been stored
        self._record, self._unsaved = record is not False, False
        self._answered = True  # if not, the stream broke off, and cannot be asked for its trace
        self._outcome: api.StepOutcome | None = None
        self._encoder, self._new_episode = DeltaEncoder(), False
        self._fields = frozenset(options.read_mask.paths)

    def new_episode(self) -> None:
        """The next frame is the first of a game.

        Example:
            >>> stream.new_episode()
        """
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

        Example:
            >>> stream.report(reward, terminated, truncated)
        """
        if reward is not None and not abs(float(reward)) <= 1e100:
            raise invalid(f"the reward is {reward}, but must be a finite number")
        self._new_episode |= bool(terminated or truncated)
        if self._record:
            self._outcome = api.StepOutcome(
                reward=None if reward is None else float(reward),
                terminated=bool(terminated),
                truncated=bool(truncated),
                lives=None if lives is None else int(lives),
            )

    def _ask(self, options: api.ExplainOptions) -> None:
        """From the next frame on, in place of the options that the stream began with."""
        self._opening.options.CopyFrom(options)
        self._options, self._fields = options, frozenset(options.read_mask.paths)

    def _what_if_request(
        self, hide: Hidden, changes: Mapping[str, float] | None, back: int
    ) -> api.StreamExplainRequest:
        if back < 0:
            raise invalid(f"back must be 0 or more, not {back}")
        change = _change(hide, changes, self._options)
        request = api.StreamExplainRequest(what_if=change, steps_back=back)
        request.MergeFrom(self._opening)
        self._encoder.skip()
        return request

    def _accept_what_if(
        self, reply: api.StreamExplainResponse | None
    ) -> tuple[Explanation, Explanation]:
        return _both(self._checked(reply).what_if, self._options)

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


class Stream(StreamState, Closing):
    """For one thread at a time."""

    def __init__(
        self,
        stub: InferenceServiceStub,
        model: str,
        options: api.ExplainOptions,
        record: Record = False,
        rewind: int = 0,
    ) -> None:
        super().__init__(model, options, record, rewind)
        self._requests: queue.SimpleQueue[api.StreamExplainRequest | None] = queue.SimpleQueue()
        self._replies = stub.StreamExplain(iter(self._requests.get, None))

    def explain(self, frame: Frame, action_mask: ArrayLike | None = None) -> Explanation:
        """The decision on the next frame or state. If it is refused, the stream can go on.

        Args:
            frame: uint8 [H, W, 3] or a PNG's bytes. Or a state: [features], or a dictionary or
                Series.
            action_mask: [actions]: which of them an imported policy may take.

        Example:
            >>> screen, *_ = env.step(stream.explain(screen).action)
        """
        self._requests.put(self._request(frame, action_mask))
        return self._accept(next(self._replies, None))

    def what_if(
        self, *, hide: Hidden = (), set: Mapping[str, float] | None = None, back: int = 0
    ) -> tuple[Explanation, Explanation]:
        """A step's decision, and then with part of its input changed, from the game's real memory.

        Args:
            hide: Concepts, or regions as (left, top, width, height), to paint out. A feature is
                hidden as it is for votes.
            set: New values for features, by name.
            back: How many steps before the last; at most the stream's `rewind`.

        Example:
            >>> actual, imagined = stream.what_if(hide=["Ball"])
        """
        self._requests.put(self._what_if_request(hide, set, back))
        return self._accept_what_if(next(self._replies, None))

    def close(self) -> None:
        """Ends the stream, and frees its history on the server. A recording is stored first.

        Example:
            >>> stream.close()
        """
        try:
            if self._unsaved and self._answered:
                self._requests.put(self._finish_request())
                self._accept_trace(next(self._replies, None))
        finally:
            self._requests.put(None)
            self._replies.close()  # type: ignore[attr-defined]


def explain_options(
    fields: Sequence[str] = (),
    sample: bool = False,
    seed: int | None = None,
    earlier_masks: bool = False,
    reasons: bool = False,
    features: bool = False,
    overlay: bool = False,
    foil: int | None = None,
    smallest_change: bool = False,
) -> api.ExplainOptions:
    """The keywords that `explain` describes, as a message."""
    options = api.ExplainOptions(
        sample=sample,
        seed=seed,
        earlier_masks=earlier_masks,
        reasons=reasons,
        features=features,
        overlay=overlay,
        foil=foil,
        smallest_change=smallest_change,
    )
    if fields:
        wanted = {*fields, *(name for name in OPTIONAL if getattr(options, name))}
        if wanted & {"patches", "concept_votes", "earlier_masks"}:
            wanted.add("source")  # it has their sizes
        options.read_mask.paths.extend(sorted(wanted))
    return options
