"""Paints concepts and regions out of frames, with scenery."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from policylens.v1.inference_pb2 import Region
from policylens.v1.models_pb2 import Model
from policylens_common.patches import Grid, Indices, Pixels
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.models.contract import Patches

MAX_REGIONS = 1000
COLOUR_KEY = np.array([2**16, 2**8, 1])  # orders whole colours, so that a median is a real one


def kept_places(patches: Patches) -> Indices:
    """Of the newest frame."""
    return np.asarray(patches.places[-1][patches.gates[-1] > 0])


def places_of(patches: Patches, concepts: Sequence[int]) -> Indices:
    """The patches of the newest frame in which the model sees one of `concepts`."""
    shown = (patches.gates[-1] > 0) & np.isin(patches.attention.argmax(1), concepts)
    return np.asarray(patches.places[-1][shown])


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


def paint_out(
    grid: Grid, frame: Pixels, objects: ArrayLike, places: ArrayLike, pixels: ArrayLike = False
) -> Pixels:
    """A frame with scenery over the patches at `places`, and over any `pixels` [H, W]."""
    hidden = grid.spread(np.isin(np.arange(grid.size), places)) | np.asarray(pixels)
    behind = grid.crop(scenery(grid, grid.pad(frame[None])[0], objects)[None])[0]
    return np.where(hidden[..., None], behind, frame)


def concept_index(model: Model, name: str) -> int:
    for index, concept in enumerate(model.concepts):
        if concept.casefold() == name.casefold():
            return index
    raise InvalidInputError(
        f"{model.name} has no concept {name!r}: use {', '.join(model.concepts[:24])}"
    )


def region_mask(model: Model, regions: Sequence[Region]) -> np.ndarray:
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
