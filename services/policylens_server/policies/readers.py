"""Reads the observations of a whole vector environment."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import Frame, FrameStack, StreamManyRequest
from policylens.v1.models_pb2 import Model
from policylens_common.patches import SIDE, Grid, Indices, Pixels
from policylens_server.errors import InvalidInputError
from policylens_server.policies.screens import Changes, check_size, read_pixels
from policylens_server.policies.states import (
    State,
    check_finite,
    check_kind,
    read_features,
)

Refusals = dict[int, Exception]  # by game
Given = TypeVar("Given")
Read = TypeVar("Read")


class Screens:
    """Each game's newest frame. In their changes, a place is `game * grid.size + place`."""

    def __init__(self, grid: Grid, first: Pixels, count: int) -> None:
        """Every game starts with the frame `first`."""
        self.grid, self.pixels = grid, grid.pad(first[None]).repeat(count, 0)
        inside = grid.view(grid.pad(np.ones_like(first)[None])).reshape(grid.size, grid.side, -1, 3)
        self._inside = None if inside.all() else inside

    @property
    def frames(self) -> Pixels:
        return self.grid.crop(self.pixels)

    def patch(self, places: Indices, patches: Pixels) -> Changes:
        games, own_places = np.divmod(places, self.grid.size)
        if self._inside is not None:  # padding is 0, whatever was sent
            patches = patches * self._inside[own_places]
        self.grid.paste(self.pixels, games, own_places, patches)
        return places, patches

    def show(self, frames: Pixels) -> Changes:
        """From whole frames [games, H, W, 3]."""
        padded = self.grid.pad(frames)
        places = np.flatnonzero(self.grid.changed(padded, self.pixels))
        return self.patch(places, self.grid.cut(padded, *np.divmod(places, self.grid.size)))


class FrameReader:
    """Brings `screens` up to date with each request."""

    def __init__(self, model: Model, screens: Screens) -> None:
        self.model, self.screens, grid = model, screens, screens.grid
        self._count, self.has_base = len(screens.pixels), False
        # A delta's patches have one size, whatever the model's.
        self._sent = screens
        if grid.side != SIDE:
            self._sent = Screens(Grid(grid.height, grid.width), screens.frames[0], self._count)

    def read(self, request: StreamManyRequest) -> tuple[Changes, Refusals]:
        if request.HasField("frames"):
            changes, self.has_base = self._read_stack(request.frames), True
            return changes, {}
        check_kind(self.model, is_frame=not request.HasField("states"))
        frames, self.has_base = self.screens.frames.copy(), False
        read, refusals = each(self._read_one, _listed(request, self._count))
        for game, pixels in read.items():
            frames[game] = pixels
        return self.screens.show(frames), refusals

    def _read_one(self, frame: Frame) -> Pixels:
        check_kind(self.model, is_frame=not frame.HasField("features"))
        return read_pixels(frame, self.screens.grid)

    def _read_stack(self, stack: FrameStack) -> Changes:
        grid = self._sent.grid
        check_size(stack.height, stack.width, grid)
        if not stack.delta:
            shape = self._count, grid.height, grid.width, 3
            changes = self._sent.show(unpack(stack.pixels, "pixels", "u1", *shape))
        elif self.has_base:
            listed, last = stack.places, self._count * grid.size - 1
            places = unpack(listed, "places", "<i4", len(listed) // 4).astype(np.intp)
            if len(places) and (places[0] < 0 or places[-1] > last or (np.diff(places) < 1).any()):
                raise InvalidInputError(f"a delta's places must rise, between 0 and {last}")
            patches = unpack(stack.pixels, "pixels", "u1", len(places), SIDE, SIDE, 3)
            changes = self._sent.patch(places, patches)
        else:
            raise InvalidInputError("a delta must follow accepted `frames`: send whole ones")
        return changes if self._sent is self.screens else self.screens.show(self._sent.frames)


def read_states(
    request: StreamManyRequest, model: Model, count: int
) -> tuple[dict[int, State], Refusals]:
    check_kind(model, is_frame=request.HasField("frames"))
    if request.HasField("states"):
        rows = unpack(request.states, "states", "<f8", count, len(model.imported.features))
        return each(lambda row: State(check_finite(row, model)), list(rows))
    return each(lambda frame: State(read_features(frame, model)), _listed(request, count))


def each(read: Callable[[Given], Read], given: Sequence[Given]) -> tuple[dict[int, Read], Refusals]:
    """By game: what was read, and what was refused."""
    accepted: dict[int, Read] = {}
    refusals: Refusals = {}
    for game, one in enumerate(given):
        try:
            accepted[game] = read(one)
        except InvalidInputError as error:
            refusals[game] = error
    return accepted, refusals


def unpack(data: bytes, name: str, kind: str, *shape: int) -> NDArray[Any]:
    if len(data) != (size := math.prod(shape) * np.dtype(kind).itemsize):
        raise InvalidInputError(
            f"`{name}` has {len(data):,} bytes, but {np.dtype(kind)} {list(shape)} has {size:,}"
        )
    return np.frombuffer(data, kind).reshape(shape)


def _listed(request: StreamManyRequest, count: int) -> Sequence[Frame]:
    frames = request.each.frames
    if len(frames) != count:
        raise InvalidInputError(f"the request has {len(frames):,} frames, for {count:,} games")
    if any(frame.action_mask or frame.HasField("delta") for frame in frames):
        raise InvalidInputError("`each` takes no deltas or masks: use `frames` and `action_masks`")
    return frames
