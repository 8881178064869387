"""Turns frames into messages: whole, or as the patches that changed."""

from collections.abc import Iterable

import grpc
import numpy as np
from numpy.typing import ArrayLike

from policylens.errors import PolicyLensError
from policylens.patches import Grid, Pixels
from policylens.v1 import inference_pb2 as api

Frame = ArrayLike | bytes  # uint8 [H, W, 3], or a PNG
MAX_HISTORY = 16  # no model reads more frames


def whole(frame: Frame) -> api.Frame:
    if isinstance(frame, bytes):
        return api.Frame(png=frame)
    pixels = _checked(frame)
    return api.Frame(
        raw=api.RawImage(height=len(pixels), width=pixels.shape[1], pixels=pixels.tobytes())
    )


def history(frames: Frame | Iterable[Frame]) -> list[api.Frame]:
    """Takes a single frame too. Frames too old to be read stay in their places, but empty."""
    single = isinstance(frames, bytes) or getattr(frames, "ndim", 4) < 4
    listed: list[Frame] = [frames] if single else list(frames)  # type: ignore[arg-type,list-item]
    unread = [api.Frame()] * (len(listed) - MAX_HISTORY)
    return unread + [whole(frame) for frame in listed[-MAX_HISTORY:]]


class DeltaEncoder:
    """Numbers the frames of one stream, and sends only what changed where it can."""

    def __init__(self) -> None:
        self._sequence = 0
        self._last: Pixels | None = None

    def encode(self, frame: Frame) -> api.Frame:
        pixels = None if isinstance(frame, bytes) else _checked(frame)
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
            f"a frame must be uint8 RGB of shape [height, width, 3], or the bytes of a PNG; "
            f"this one is {pixels.dtype} of shape {list(pixels.shape)}",
        )
    return pixels
