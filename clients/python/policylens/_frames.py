"""Turns frames into messages: whole, or as the patches that changed."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from policylens._tables import column_name, is_frame, rows_of
from policylens.v1 import inference_pb2 as api
from policylens_common.constants import MAX_HISTORY, MAX_REPLAYED
from policylens_common.errors import PolicyLensError, invalid
from policylens_common.patches import Grid, Indices, Pixels

# uint8 [H, W, 3], or a PNG. For a policy on feature vectors, a state: [features], or one
# that is read by name, a dictionary or a pandas Series.
Frame = ArrayLike | bytes | Mapping[str, ArrayLike] | api.FeatureVector
MAX_STATE = 2**15  # values; a larger table can only be a sequence of states


def whole(frame: Any) -> api.Frame:
    """The message for one frame or state."""
    if isinstance(frame, bytes):
        return api.Frame(png=frame)
    if isinstance(frame, api.FeatureVector):
        return api.Frame(features=frame)
    if is_named(frame):
        return api.Frame(features=api.FeatureVector(parts=dict(_named_parts(frame))))
    if _is_state(frame):
        return api.Frame(features=_vector(frame))
    pixels = _checked(frame)
    return api.Frame(
        raw=api.RawImage(height=len(pixels), width=pixels.shape[1], pixels=pixels.tobytes())
    )


def is_named(state: Any) -> bool:
    """Whether it is a dictionary, or a pandas Series whose index holds names."""
    if isinstance(state, Mapping):
        return True
    is_series = hasattr(state, "iloc") and state.ndim == 1
    return is_series and any(isinstance(key, str | tuple) for key in state.index)


def history(
    frames: Frame | Iterable[Frame], action_mask: ArrayLike | None = None, first: bool = False
) -> list[api.Frame]:
    """Takes a single frame or state too. Frames too old to be read keep their places, but empty."""
    listed = _listed(frames)
    unread = max(0, len(listed) - (MAX_REPLAYED if first else MAX_HISTORY))
    messages = [api.Frame()] * unread + list(map(DeltaEncoder(unread).encode, listed[unread:]))
    return messages[:-1] + [masked(last, action_mask) for last in messages[-1:]]


def masked(frame: api.Frame, action_mask: ArrayLike | None) -> api.Frame:
    """`frame`, with the actions [actions] that are allowed on it."""
    if action_mask is not None:
        frame.action_mask.extend(np.ravel(action_mask).astype(bool).tolist())
    return frame


class Deltas:
    """Finds the patches in which frames differ from the last ones, of which it keeps a copy."""

    def __init__(self) -> None:
        self._grid = Grid(0)
        self._last: Pixels | None = None  # padded

    def of(self, frames: Pixels) -> tuple[Indices, Pixels] | None:
        """The places, counted through frames [n, H, W, 3], and pixels. None if there is no base."""
        grid = self._grid
        if self._last is None or frames.shape[1:3] != (grid.height, grid.width):
            self._grid = Grid(*frames.shape[1:3])
            self._last = self._grid.pad(frames).copy()
            return None
        padded = grid.pad(frames)
        places = np.flatnonzero(grid.changed(padded, self._last))
        where = np.divmod(places, grid.size)
        patches = grid.cut(padded, *where)
        grid.paste(self._last, *where, patches)
        return places, patches

    def forget(self) -> None:
        """The server does not have the last frames, so the next cannot build on them."""
        self._last = None


class DeltaEncoder(Deltas):
    """Numbers the frames of one stream, and sends only what changed where it can."""

    def __init__(self, sequence: int = 0) -> None:
        """`sequence` is the number of the first message."""
        super().__init__()
        self._sequence = self._base = sequence

    def skip(self) -> None:
        """A message with no frame has been sent."""
        self._sequence += 1

    def encode(self, frame: Frame) -> api.Frame:
        """The next message. It keeps a copy of a frame, so the caller may reuse its buffer."""
        if isinstance(frame, bytes) or _is_state(frame):
            self.forget()
            changes = None
        else:
            changes = self.of(_checked(frame)[None])
        message = whole(frame) if changes is None else api.Frame()
        if changes is not None:
            message.delta.base_sequence = self._base
            message.delta.places.extend(changes[0].tolist())
            message.delta.pixels = changes[1].tobytes()
        self._base, self._sequence = self._sequence, self._sequence + 1
        return message


def _checked(frame: Frame) -> Pixels:
    pixels = np.asarray(frame)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise invalid(
            "a frame must be uint8 RGB of shape [height, width, 3], or the bytes of a PNG, "
            f"and a state of several axes has up to {MAX_STATE:,} values; "
            f"this one is {pixels.dtype} of shape {list(pixels.shape)}"
        )
    return pixels


def _is_state(frame: Frame) -> bool:
    if isinstance(frame, Mapping | api.FeatureVector):
        return True
    if isinstance(frame, bytes):
        return False
    array = np.asarray(frame)
    is_rgb = array.dtype == np.uint8 and array.ndim == 3 and array.shape[2] == 3
    return array.ndim < 2 or (array.size <= MAX_STATE and not is_rgb)


def _listed(frames: Any) -> list[Frame]:
    if is_frame(frames):
        return list(rows_of(frames))
    if isinstance(frames, bytes | Mapping) or np.isscalar(frames):
        return [frames]
    if hasattr(frames, "ndim"):
        # Two or three axes may be one state or several, which the server tells by the model.
        is_long = (
            frames.ndim == 2 and frames.dtype != np.uint8 and math.prod(frames.shape) > MAX_STATE
        )
        several = frames.ndim > 3 or is_long
        return list(frames) if several else [frames]
    # A generator may yield one buffer again and again.
    listed = list(frames if isinstance(frames, Sequence) else map(deepcopy, frames))
    return [listed] if listed and isinstance(listed[0], int | float | np.number) else listed


def _named_parts(state: Any, prefix: str = "") -> Iterator[tuple[str, api.FeatureVector]]:
    """Named as a Recorder names them. Text is sent as no values: a table's row may hold some."""
    for key, part in state.items():
        name = prefix + column_name(key)
        if isinstance(part, Mapping):
            yield from _named_parts(part, f"{name}_")
        else:
            try:
                yield name, _vector(part)
            except PolicyLensError:
                yield name, api.FeatureVector()


def _vector(state: Any) -> api.FeatureVector:
    try:
        values = np.asarray(state, np.float64)
        shape = values.shape if values.ndim > 1 else ()
        return api.FeatureVector(values=values.ravel().tolist(), shape=shape)
    except (TypeError, ValueError) as error:
        raise invalid(f"a state must hold only numbers: {error}") from None
