"""Hides things in frames, by painting scenery over them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from policylens.v1.inference_pb2 import Region, WhatIfRequest
from policylens.v1.models_pb2 import Model
from policylens_common.patches import Grid, Indices, Pixels
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.models.contract import Flags, Patches, concept_numbers, grid_of

MAX_REGIONS = 1000
COLOUR_KEY = np.array([2**16, 2**8, 1])  # orders whole colours, so that a median is a real one


class Canvas:
    """One frame, with the scenery behind the objects that were `seen` in it."""

    def __init__(self, grid: Grid, frame: Pixels, seen: Patches) -> None:
        self._grid, self._seen, self._frame = grid, seen, grid.pad(frame[None])
        self._kept = seen.gates[-1] > 0
        self._scenery = scenery(grid, self._frame[0], seen.places[-1][self._kept])[None]

    def without_concepts(self, hidden: Flags) -> Pixels:
        """A frame for each row of `hidden`, which is [rows, concepts]."""
        rows, slots = np.nonzero(hidden[:, self._seen.attention.argmax(1)] & self._kept)
        return self._painted(len(hidden), rows, self._seen.places[-1][slots])

    def without_patches(self, hidden: Sequence[ArrayLike]) -> Pixels:
        """A frame for each list of places."""
        rows = np.arange(len(hidden)).repeat(list(map(np.size, hidden)))
        return self._painted(len(hidden), rows, np.concatenate(hidden))

    def without_pixels(self, frame: Pixels, hidden: Flags) -> Pixels:
        return np.where(hidden[..., None], self._grid.crop(self._scenery)[0], frame)

    def _painted(self, count: int, rows: Indices, places: Indices) -> Pixels:
        frames = self._frame.repeat(count, 0)
        self._grid.paste(frames, rows, places, self._grid.cut(self._scenery, 0 * rows, places))
        return self._grid.crop(frames)


class FrameMasker:
    def __init__(self, model: Model) -> None:
        self.model = model

    def alter(self, observation: Pixels, seen: Patches | None, change: WhatIfRequest) -> Pixels:
        model = self.model
        if change.set_features or not (change.hidden_concepts or change.hidden_regions):
            raise InvalidInputError(
                "name a concept or a region to hide; a frame has no feature to set"
            )
        assert seen
        canvas = Canvas(grid_of(model), observation, seen)
        hidden = np.isin(range(len(model.concepts)), concept_numbers(model, change.hidden_concepts))
        (frame,) = canvas.without_concepts(hidden[None])
        if not change.hidden_regions:
            return np.asarray(frame)
        return canvas.without_pixels(frame, _region_mask(model, change.hidden_regions))


def scenery(grid: Grid, frame: Pixels, objects: ArrayLike) -> Pixels:
    """A padded frame as it would be with nothing in view, given the places of its `objects`.

    It comes from the frame itself, since a stored background would paint Enduro's grass over its
    ice. Each line gets the median colour of its free patches, or else of the nearest line's that
    has any. A wall that runs into a patch from above and from below is drawn through it.
    """
    free = ~np.isin(np.arange(grid.size), objects).reshape(grid.rows, grid.columns)
    if not free.any():
        free = ~free
    middles = np.minimum(np.arange(grid.columns) * grid.side + grid.side // 2, grid.width - 1)
    samples, usable = frame[:, middles], free.repeat(grid.side, 0)
    order = np.where(usable, samples @ COLOUR_KEY, 2**24).argsort(1)
    lines, counts = np.arange(len(frame)), usable.sum(1)
    colours = samples[lines, order[lines, (counts - 1) // 2]]
    known = np.flatnonzero(counts)
    colours = colours[known[np.abs(lines[:, None] - known).argmin(1)]]
    painted = np.repeat(colours, frame.shape[1], 0).reshape(frame.shape)

    for column in np.flatnonzero(~free.all(0)):
        across = slice(column * grid.side, (column + 1) * grid.side)
        for top, bottom in pairwise(np.flatnonzero(free[:, column]).tolist()):
            above, below = (top + 1) * grid.side - 1, bottom * grid.side
            if below > above + 1:
                ends = frame[[above, below], across]
                unlike = (ends != colours[[above, below], None]).any((0, 2))
                wall = unlike & (ends[0] == ends[1]).all(1)
                painted[above + 1 : below, across][:, wall] = ends[0, wall]
    return painted


def _region_mask(model: Model, regions: Sequence[Region]) -> Flags:
    """[H, W]: the pixels that `regions` cover."""
    if len(regions) > MAX_REGIONS:
        raise LimitError(f"{len(regions):,} regions are hidden; the limit is {MAX_REGIONS:,}")
    covered = np.zeros((model.frame_height, model.frame_width), np.bool_)
    for index, region in enumerate(regions):
        bottom, right = region.top + region.height, region.left + region.width
        if not (
            0 <= region.top < bottom <= model.frame_height
            and 0 <= region.left < right <= model.frame_width
        ):
            raise InvalidInputError(
                f"hidden_regions[{index}] is empty, or leaves the frame, which is "
                f"{model.frame_width} wide and {model.frame_height} high"
            )
        covered[region.top : bottom, region.left : right] = True
    return covered
