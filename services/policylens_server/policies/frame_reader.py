"""Decodes frames, whole or as deltas, into the patches that changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from policylens.v1.inference_pb2 import Frame, FrameStack, StreamManyRequest
from policylens.v1.models_pb2 import Model
from policylens_common.patches import SIDE, Grid, Indices, Pixels
from policylens_server.envs.png import decode_png
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import grid_of
from policylens_server.policies.reader import Reader, Refusals, unpack


@dataclass(frozen=True)
class Changes:
    """The patches in which the frames of `count` games differ from their last, game by game."""

    count: int
    games: Indices
    places: Indices
    patches: Pixels  # [changes, side, side, 3]

    def __getitem__(self, games: slice) -> "Changes":
        start, stop, _ = games.indices(self.count)
        own = slice(*self.games.searchsorted([start, stop]))
        return Changes(stop - start, self.games[own] - start, self.places[own], self.patches[own])

    def applied(self, grid: Grid, frames: Pixels) -> Pixels:
        """A copy of padded `frames`, with these changes."""
        frames = frames.copy()
        grid.paste(frames, self.games, self.places, self.patches)
        return frames


def empty_screen(model: Model) -> Pixels:
    """Padded, [1, H, W, 3]. Games start from it, so even a first frame has few new patches."""
    lines = np.resize(np.frombuffer(model.background, np.uint8), (1, model.frame_height, 1, 3))
    return grid_of(model).pad(lines.repeat(model.frame_width, 2))


class FrameReader(Reader):
    """An `index` counts patches through all the games: `game * grid.size + place`."""

    name = "frames"

    def __init__(self, grid: Grid, empty: Pixels, count: int) -> None:
        self._grid, self._pixels = grid, empty.repeat(count, 0)
        self.observations = grid.crop(self._pixels)
        # A delta's patches have one size, whatever the model's.
        self._delta_grid = Grid(grid.height, grid.width)
        self._whole_patches = grid.side == SIDE and self.observations.shape == self._pixels.shape
        self._base: int | None = None  # the number of the message on which a delta may build
        self._nothing_new = self._cut(np.zeros(0, np.intp))
        self._changes = self._nothing_new

    def decode(self, frame: Frame) -> Pixels:
        kind = frame.WhichOneof("image")
        if kind == "png":
            pixels = decode_png(frame.png)
            self._check_size(*pixels.shape[:2])
            return pixels
        if kind == "raw":
            self._check_size(frame.raw.height, frame.raw.width)
            return unpack(frame.raw.pixels, "pixels", "u1", *self.observations.shape[1:])
        if kind == "features":
            if shape := list(frame.features.shape[:8]):
                raise InvalidInputError(
                    "a frame must be uint8 RGB of shape [height, width, 3], or the bytes of a PNG; "
                    f"this one is not, and has the shape {shape}"
                )
            raise self._not_a_frame()
        raise InvalidInputError("the frame is empty")

    def show(self, observations: Pixels) -> None:
        padded = self._grid.pad(observations)
        indices = np.flatnonzero(self._grid.changed(padded, self._pixels))
        self._paste(indices, self._grid.cut(padded, *np.divmod(indices, self._grid.size)))

    def read(self, frame: Frame, sequence: int) -> None:
        if not frame.HasField("delta"):
            super().read(frame, sequence)
        elif frame.delta.base_sequence == self._base:
            listed = frame.delta.places[: self._delta_grid.size + 1]
            self.patch(np.array(listed, np.intp), frame.delta.pixels)
        else:
            accepted = "none" if self._base is None else f"frame {self._base}"
            raise InvalidInputError(
                f"the delta is based on frame {frame.delta.base_sequence}, but the last accepted "
                f"is {accepted}: send a whole frame"
            )
        self._base = sequence

    def read_many(self, request: StreamManyRequest) -> Refusals:
        has_base, self._base = self._base is not None, None
        if request.HasField("states"):
            raise self._not_a_frame()
        if not request.HasField("frames"):
            return super().read_many(request)
        self._read_stack(request.frames, has_base)
        self._base = 0
        return {}

    def patch(self, indices: Indices, pixels: bytes) -> None:
        """Takes a delta."""
        grid, last = self._delta_grid, len(self._pixels) * self._delta_grid.size - 1
        rising = (indices[1:] > indices[:-1]).all()
        if len(indices) and not (rising and indices[0] >= 0 and indices[-1] <= last):
            raise InvalidInputError(f"a delta's places must rise, between 0 and {last}")
        patches = unpack(pixels, "pixels", "u1", len(indices), SIDE, SIDE, 3)
        if self._whole_patches:
            self._paste(indices, patches)
        else:  # the model's patches are others, or the caller's padding may not be 0
            frames = grid.pad(self.observations).copy()
            grid.paste(frames, *np.divmod(indices, grid.size), patches)
            self.show(grid.crop(frames))

    def inputs(self) -> Changes:
        return self._changes

    def settle(self, refused: Sequence[int]) -> None:
        # A refused game's memory is of an earlier frame, so its changes come again with its next.
        changes, self._changes = self._changes, self._nothing_new
        if refused:
            self._changes = self._cut(self._indices(changes)[np.isin(changes.games, refused)])

    def forget(self) -> None:
        self._changes = self._cut(np.arange(len(self._pixels) * self._grid.size))

    @staticmethod
    def join(inputs: Sequence[Changes]) -> Changes:
        *starts, count = accumulate((changes.count for changes in inputs), initial=0)
        return Changes(
            count,
            np.concatenate([one.games + start for one, start in zip(inputs, starts, strict=True)]),
            np.concatenate([changes.places for changes in inputs]),
            np.concatenate([changes.patches for changes in inputs]),
        )

    def _read_stack(self, stack: FrameStack, has_base: bool) -> None:
        self._check_size(stack.height, stack.width)
        if not stack.delta:
            self.show(unpack(stack.pixels, "pixels", "u1", *self.observations.shape))
        elif has_base:
            indices = unpack(stack.places, "places", "<i4", len(stack.places) // 4)
            self.patch(indices.astype(np.intp), stack.pixels)
        else:
            raise InvalidInputError("a delta must follow accepted `frames`: send whole ones")

    def _paste(self, indices: Indices, patches: Pixels) -> None:
        games, places = np.divmod(indices, self._grid.size)
        self._grid.paste(self._pixels, games, places, patches)
        if len(self._changes.places):
            self._changes = self._cut(np.union1d(indices, self._indices(self._changes)))
        else:
            self._changes = Changes(len(self._pixels), games, places, patches)

    def _cut(self, indices: Indices) -> Changes:
        where = np.divmod(indices, self._grid.size)
        return Changes(len(self._pixels), *where, self._grid.cut(self._pixels, *where))

    def _indices(self, changes: Changes) -> Indices:
        return changes.games * self._grid.size + changes.places

    def _check_size(self, height: int, width: int) -> None:
        if (height, width) != (self._grid.height, self._grid.width):
            raise InvalidInputError(
                f"the frame is {height}×{width} (height×width), but the model takes "
                f"{self._grid.height}×{self._grid.width}"
            )

    def _not_a_frame(self) -> InvalidInputError:
        shape = list(self.observations.shape[1:])
        return InvalidInputError(
            f"the model takes uint8 frames of {shape}, not a vector of features"
        )
