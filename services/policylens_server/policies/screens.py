"""Checks a caller's frame, and finds the patches in which it differs from the last."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import Frame, FrameDelta
from policylens_common.patches import SIDE, Grid, Indices, Pixels
from policylens_server.envs.png import decode_png
from policylens_server.errors import InvalidInputError

Changes = tuple[Indices, Pixels]  # places [n], and pixels [n, side, side, 3]


@dataclass(frozen=True)
class Screen:
    grid: Grid
    sequence: int
    pixels: Pixels  # padded to whole patches
    changes: Changes  # since the screen before, if there was one
    allowed: NDArray[np.bool_] | None = None  # [actions], if the caller masked any

    @property
    def frame(self) -> Pixels:
        return self.pixels[: self.grid.height, : self.grid.width]

    def every_patch(self) -> Changes:
        patches = self.grid.view(self.pixels[None]).reshape(-1, self.grid.side, self.grid.side, 3)
        return np.arange(self.grid.size), patches

    def since(self, before: "Screen") -> Changes:
        return _changes(self.grid, self.pixels[None], before)


def read_screen(frame: Frame, grid: Grid, sequence: int, before: Screen | None) -> Screen:
    if not frame.HasField("delta"):
        return screen_of(read_pixels(frame, grid), grid, sequence, before)
    sent = Grid(grid.height, grid.width)  # a delta's patches have one size, whatever the model's
    places, patches = _read_delta(frame.delta, sent, before)
    assert before is not None
    pixels = sent.pad(before.frame[None]).copy()  # so that a frame that fails later spoils nothing
    sent.paste(pixels, 0 * places, places, patches)
    if sent != grid or pixels.shape[1:3] != (grid.height, grid.width):  # its padding may not be 0
        return screen_of(sent.crop(pixels)[0], grid, sequence, before)
    return Screen(grid, sequence, pixels[0], (places, patches))


def screen_of(frame: Pixels, grid: Grid, sequence: int, before: Screen | None) -> Screen:
    padded = grid.pad(frame[None])
    return Screen(grid, sequence, padded[0], _changes(grid, padded, before))


def _changes(grid: Grid, padded: Pixels, before: Screen | None) -> Changes:
    places = np.flatnonzero(grid.changed(padded, before.pixels[None]) if before else [])
    return places, grid.cut(padded, 0 * places, places)


def screens_of(frames: Iterable[Pixels], grid: Grid) -> list[Screen]:
    """Of consecutive frames."""
    screens: list[Screen] = []
    for frame in frames:
        screens.append(screen_of(frame, grid, 0, screens[-1] if screens else None))
    return screens


def read_pixels(frame: Frame, grid: Grid) -> Pixels:
    kind = frame.WhichOneof("image")
    if kind == "png":
        pixels = decode_png(frame.png)
        check_size(pixels.shape[0], pixels.shape[1], grid)
        return pixels
    if kind != "raw":
        raise InvalidInputError("the frame is empty")
    check_size(frame.raw.height, frame.raw.width, grid)
    return _as_array(frame.raw.pixels, (grid.height, grid.width, 3))


def _read_delta(delta: FrameDelta, grid: Grid, before: Screen | None) -> Changes:
    if before is None or delta.base_sequence != before.sequence:
        accepted = f"frame {before.sequence}" if before else "none"
        raise InvalidInputError(
            f"the delta is based on frame {delta.base_sequence}, but the last accepted is "
            f"{accepted}: send a whole frame"
        )
    places = delta.places[: grid.size + 1]
    if places and not (0 <= places[0] <= places[-1] < grid.size and places == sorted(set(places))):
        raise InvalidInputError(f"a delta's places must rise, between 0 and {grid.size - 1}")
    return np.array(places, np.intp), _as_array(delta.pixels, (len(places), SIDE, SIDE, 3))


def check_size(height: int, width: int, grid: Grid) -> None:
    if (height, width) != (grid.height, grid.width):
        raise InvalidInputError(
            f"the frame is {height}×{width} (height×width), but the model takes "
            f"{grid.height}×{grid.width}"
        )


def _as_array(data: bytes, shape: tuple[int, ...]) -> Pixels:
    try:
        return np.frombuffer(data, np.uint8).reshape(shape)
    except ValueError:
        raise InvalidInputError(
            f"the frame has {len(data):,} bytes, but uint8 RGB {list(shape)} has {np.prod(shape):,}"
        ) from None
