"""Turns frames into messages: whole, or as the patches that changed."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import grpc
import numpy as np
from numpy.typing import ArrayLike

from policylens.errors import PolicyLensError
from policylens.patches import Grid, Pixels
from policylens.v1 import inference_pb2 as api

# uint8 [H, W, 3], or a PNG. For a policy on feature vectors, a state: [features], or a dictionary.
Frame = ArrayLike | bytes | Mapping[str, ArrayLike]
MAX_HISTORY = 16  # no model reads more frames, except through recurrent state


def whole(frame: Frame) -> api.Frame:
    """The message for one frame or state."""
    if isinstance(frame, bytes):
        return api.Frame(png=frame)
    if isinstance(frame, Mapping):
        parts = {str(key): _vector(part) for key, part in frame.items()}
        return api.Frame(features=api.FeatureVector(parts=parts))
    if np.ndim(frame) < 2:
        return api.Frame(features=_vector(frame))
    pixels = _checked(frame)
    return api.Frame(
        raw=api.RawImage(height=len(pixels), width=pixels.shape[1], pixels=pixels.tobytes())
    )


def history(
    frames: Frame | Iterable[Frame], action_mask: ArrayLike | None = None
) -> list[api.Frame]:
    """Takes a single frame or state too. Frames too old to be read keep their places, but empty."""
    listed = _listed(frames)
    unread = 0 if not listed or _is_state(listed[-1]) else max(0, len(listed) - MAX_HISTORY)
    messages = [api.Frame()] * unread + [whole(frame) for frame in listed[unread:]]
    return messages[:-1] + [masked(last, action_mask) for last in messages[-1:]]


def masked(frame: api.Frame, action_mask: ArrayLike | None) -> api.Frame:
    """`frame`, with the actions [actions] that are allowed on it."""
    if action_mask is not None:
        frame.action_mask.extend(np.ravel(action_mask).astype(bool).tolist())
    return frame


class DeltaEncoder:
    """Numbers the frames of one stream, and sends only what changed where it can."""

    def __init__(self) -> None:
        self._sequence = 0
        self._last: Pixels | None = None

    def encode(self, frame: Frame) -> api.Frame:
        """The next message. It keeps a copy of a frame, so the caller may reuse its buffer."""
        pixels = None if isinstance(frame, bytes) or _is_state(frame) else _checked(frame)
        last, self._last = self._last, None if pixels is None else pixels.copy()
        self._sequence += 1
        if self._last is None or last is None or last.shape != self._last.shape:
            return whole(frame)
        grid = Grid(*last.shape[:2])
        padded = grid.pad(self._last[None])
        places = np.flatnonzero(grid.changed(padded, grid.pad(last[None])))
        delta = api.FrameDelta(
            base_sequence=self._sequence - 2,
            places=places.tolist(),
            pixels=grid.cut(padded, 0 * places, places).tobytes(),
        )
        return api.Frame(delta=delta)

    def forget(self) -> None:
        """The server refused the last frame, so the next cannot build on it."""
        self._last = None


def _checked(frame: Frame) -> Pixels:
    pixels = np.asarray(frame)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
        raise PolicyLensError(
            grpc.StatusCode.INVALID_ARGUMENT,
            "a frame must be uint8 RGB of shape [height, width, 3], or the bytes of a PNG, "
            "and a state must have one axis; "
            f"this one is {pixels.dtype} of shape {list(pixels.shape)}",
        )
    return pixels


def _is_state(frame: Frame) -> bool:
    return isinstance(frame, Mapping) or (not isinstance(frame, bytes) and np.ndim(frame) < 2)


def _listed(frames: Any) -> list[Frame]:
    if isinstance(frames, bytes | Mapping) or np.isscalar(frames):
        return [frames]
    if hasattr(frames, "ndim"):
        # Two axes are a sequence of states, unless they are bytes: then they are a grey frame.
        several = frames.ndim > 3 or (frames.ndim == 2 and frames.dtype != np.uint8)
        return list(frames) if several else [frames]
    # A generator may yield one buffer again and again.
    listed = list(frames if isinstance(frames, Sequence) else map(deepcopy, frames))
    return [listed] if listed and isinstance(listed[0], int | float | np.number) else listed


def _vector(state: Any) -> api.FeatureVector:
    try:
        return api.FeatureVector(values=np.ravel(np.asarray(state, np.float64)).tolist())
    except (TypeError, ValueError) as error:
        raise PolicyLensError(
            grpc.StatusCode.INVALID_ARGUMENT, f"a state must hold only numbers: {error}"
        ) from None
