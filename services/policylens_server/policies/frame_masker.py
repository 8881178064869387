"""Hides things in frames, by painting scenery over them."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from policylens.v1.inference_pb2 import Region, WhatIfRequest
from policylens.v1.models_pb2 import Model
from policylens_common.patches import Grid, Indices, Pixels
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.explain.objects import SceneObject
from policylens_server.models.contract import Flags, Patches, concept_numbers, grid_of
from policylens_server.policies.shared_patches import Encode, pixel_owners

MAX_REGIONS = 1000
COLOUR_KEY = np.array([2**16, 2**8, 1])  # orders whole colours, so that a median is a real one


class Canvas:
    """One frame, with the scenery behind the objects that were `seen` in it.

    Without `encode`, all of a patch belongs to the concept that was seen in it.
    """

    def __init__(
        self, grid: Grid, frame: Pixels, seen: Patches, encode: Encode | None = None
    ) -> None:
        self._grid, self._frame, kept = grid, grid.pad(frame[None]), seen.gates[-1] > 0
        self._places, concepts = seen.places[-1][kept], seen.attention[kept].argmax(1)
        if encode and seen.tokens is not None and kept.all():
            # More may be open than were kept. Left in view, they would take the freed slots.
            beyond = np.setdiff1d(np.flatnonzero(seen.tokens[:, 0] > 0), self._places)
            self._places = np.append(self._places, beyond)
            concepts = np.append(concepts, seen.tokens[beyond, 4:].argmax(1))
        self._scenery = scenery(grid, self._frame[0], self._places)[None]
        self._patches, self._behind = (
            grid.cut(picture, 0 * self._places, self._places)
            for picture in (self._frame, self._scenery)
        )
        self._owners = np.broadcast_to(concepts[:, None, None], self._patches.shape[:3])
        if encode:
            self._owners = pixel_owners(encode, self._places, concepts, self._patches, self._behind)

    def concepts_in_patches(self, count: int) -> Flags:
        """[patches, concepts], the kept patches first: whether the concept has a pixel there."""
        present = np.zeros((len(self._places), count), np.bool_)
        present[np.arange(len(present))[:, None, None], self._owners] = True
        return present

    def without_concepts(self, hidden: Flags) -> Pixels:
        """A frame for each row of `hidden`, which is [rows, concepts]."""
        return self._without(hidden[:, self._owners])

    def without_objects(self, objects: Sequence[SceneObject]) -> Pixels:
        """A frame for each."""
        hidden = [
            np.isin(self._places, one.places)[:, None, None] & (self._owners == one.concept)
            for one in objects
        ]
        return self._without(np.array(hidden))

    def without_patches(self, hidden: Sequence[ArrayLike]) -> Pixels:
        """A frame for each list of places, which are painted whole."""
        rows = np.arange(len(hidden)).repeat(list(map(np.size, hidden)))
        places = np.concatenate(hidden)
        behind = self._grid.cut(self._scenery, 0 * rows, places)
        return self._pasted(len(hidden), rows, places, behind)

    def without_pixels(self, frame: Pixels, hidden: Flags) -> Pixels:
        return np.where(hidden[..., None], self._grid.crop(self._scenery)[0], frame)

    def _without(self, hidden: Flags) -> Pixels:
        """From the pixels to hide, [rows, patches, side, side]."""
        rows, slots = np.nonzero(hidden.any((2, 3)))
        patches = self._behind[slots]
        (shared,) = np.nonzero(~hidden[rows, slots].all((1, 2)))
        staying = ~hidden[rows[shared], slots[shared], ..., None]
        patches[shared] = np.where(staying, self._patches[slots[shared]], patches[shared])
        return self._pasted(len(hidden), rows, self._places[slots], patches)

    def _pasted(self, count: int, rows: Indices, places: Indices, patches: Pixels) -> Pixels:
        frames = self._frame.repeat(count, 0)
        self._grid.paste(frames, rows, places, patches)
        return self._grid.crop(frames)


class FrameMasker:
    def __init__(self, model: Model, encode: Encode | None = None) -> None:
        """`encode` is that of the SCT which finds the concepts, if it can read a lone patch."""
        self.model, self.encode, self._grid = model, encode, grid_of(model)

    def canvas(self, frame: Pixels, seen: Patches) -> Canvas:
        return Canvas(self._grid, frame, seen, self.encode)

    def alter(self, observation: Pixels, seen: Patches | None, change: WhatIfRequest) -> Pixels:
        model = self.model
        if change.set_features or not (change.hidden_concepts or change.hidden_regions):
            raise InvalidInputError(
                "name a concept or a region to hide; a frame has no feature to set"
            )
        assert seen
        canvas = self.canvas(observation, seen)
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
