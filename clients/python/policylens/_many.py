"""The stream of a vector environment: every game's frame in one message."""

import queue
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import grpc
import numpy as np
from numpy.typing import ArrayLike, NDArray

from policylens._closing import Closing
from policylens._explanations import Explanations
from policylens._frames import Deltas, Frame, is_named, whole
from policylens._tables import rows_of
from policylens.v1 import inference_pb2 as api
from policylens.v1.inference_pb2_grpc import InferenceServiceStub
from policylens_common.errors import PolicyLensError, invalid

Observations = ArrayLike | Sequence[Frame | None] | Mapping[str, ArrayLike]


class ManyState:
    """What such a stream keeps between steps. A refused step raises, and the stream can go on."""

    def __init__(self, opening: api.StreamManyRequest) -> None:
        if opening.games < 1:
            raise invalid(f"games must be 1 or more, not {opening.games}")
        self.games = opening.games
        self._opening, self._deltas = opening, Deltas()
        self._fields = frozenset(opening.options.read_mask.paths)
        self._unsent: dict[int, PolicyLensError] = {}  # the last step's frames that made no message

    def _request(
        self, frames: Observations, restarted: ArrayLike | None, action_masks: ArrayLike | None
    ) -> api.StreamManyRequest:
        request, self._unsent = api.StreamManyRequest(), {}
        request.MergeFrom(self._opening)
        if restarted is not None:
            request.restarted = self._flags(restarted, "restarted", axes=1)
        if action_masks is not None:
            request.action_masks = self._flags(action_masks, "action_masks", axes=2)
        if isinstance(frames, Mapping):  # as a vector environment gives a dictionary's parts
            for key, part in frames.items():
                if not isinstance(part, Mapping):
                    self._check_count(part, f"the states' {key!r}")
        frames = rows_of(frames)
        self._check_count(frames, "frames")
        stack = _stacked(frames)
        if stack is None:
            self._deltas.forget()
            self._add_each(frames, request.each)
        elif stack.ndim <= 2 and stack.dtype.kind in "biuf":
            request.states = stack.astype("<f8").tobytes()
        elif stack.ndim == 4 and stack.shape[3] == 3 and stack.dtype == np.uint8:
            request.frames.height, request.frames.width = stack.shape[1:3]
            changes = self._deltas.of(stack)
            request.frames.pixels = (changes[1] if changes else stack).tobytes()
            if changes:
                request.frames.delta = True
                request.frames.places = changes[0].astype("<i4").tobytes()
        else:
            raise invalid(
                "frames must be uint8 RGB of shape [games, height, width, 3], and states numbers "
                f"of shape [games, features]; these are {stack.dtype} of shape {list(stack.shape)}"
            )
        return request

    def _add_each(self, frames: Any, listed: api.FrameList) -> None:
        for game, frame in enumerate(frames):
            try:
                listed.frames.append(api.Frame() if frame is None else whole(frame))
            except PolicyLensError as error:
                self._unsent[game] = error
                listed.frames.add()

    def _accept(self, reply: api.StreamManyResponse | None) -> Explanations:
        if reply is None:
            raise PolicyLensError(grpc.StatusCode.FAILED_PRECONDITION, "the stream has ended")
        self._opening.Clear()
        if reply.HasField("error"):
            self._deltas.forget()
            raise PolicyLensError.from_status(reply.error)
        explanations = Explanations(reply.explanations, self._fields)
        explanations.errors |= self._unsent
        return explanations

    def _flags(self, given: ArrayLike, name: str, axes: int) -> bytes:
        self._check_count(given, name)
        flags = _stacked(given)
        if flags is None or flags.ndim != axes or flags.dtype.kind not in "biuf":
            raise invalid(f"{name} must be bool of shape [games{', actions' * (axes - 1)}]")
        return flags.astype(np.bool_).tobytes()

    def _check_count(self, given: Any, name: str) -> None:
        count = "no length"
        with suppress(TypeError):
            if len(given) == self.games:
                return
            count = f"{len(given):,}"
        raise invalid(
            f"{name} must have an entry for each of {self.games:,} games, but has {count}"
        )


class ManyStream(ManyState, Closing):
    """For one thread at a time."""

    def __init__(self, stub: InferenceServiceStub, opening: api.StreamManyRequest) -> None:
        super().__init__(opening)
        self._requests: queue.SimpleQueue[api.StreamManyRequest | None] = queue.SimpleQueue()
        self._replies = stub.StreamMany(iter(self._requests.get, None))

    def explain(
        self,
        frames: Observations,
        restarted: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
    ) -> Explanations:
        """Each game's decision on its next frame. A bad frame fails only its own game.

        Args:
            frames: uint8 [games, H, W, 3], or states [games, features]. A list of whatever
                `Stream.explain` takes will do too, and so will a dictionary of [games, ...].
            restarted: bool [games]: which frames are the first of an episode.
            action_masks: bool [games, actions]: which actions an imported policy may take.

        Example:
            >>> screens, *_ = envs.step(games.explain(screens).actions)
        """
        self._requests.put(self._request(frames, restarted, action_masks))
        return self._accept(next(self._replies, None))

    def close(self) -> None:
        """Ends the stream, and frees its histories on the server.

        Example:
            >>> games.close()
        """
        self._requests.put(None)
        self._replies.close()  # type: ignore[attr-defined]


def _stacked(given: Any) -> NDArray[Any] | None:
    """As one array, unless it is a list of things that differ in shape or type, or of PNGs."""
    if isinstance(given, Sequence):
        if any(isinstance(one, bytes | None) or is_named(one) for one in given):
            return None
        try:
            given = list(map(np.asarray, given))
        except ValueError:  # a ragged one
            return None
        if len({(one.shape, one.ndim > 1 and one.dtype) for one in given}) > 1:
            return None
    stack = np.asarray(given)
    return None if stack.dtype.kind in "OSU" else stack
