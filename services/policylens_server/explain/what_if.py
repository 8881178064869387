"""Paints concepts and regions out of frames, with the background of each line."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from policylens.patches import Indices, Pixels
from policylens.v1.inference_pb2 import Region
from policylens.v1.models_pb2 import Model
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.models.contract import Patches, grid_of

MAX_REGIONS = 1000


def places_of(patches: Patches, concepts: Sequence[int]) -> Indices:
    """The patches of the newest frame in which the model sees one of `concepts`."""
    shown = (patches.gates[-1] > 0) & np.isin(patches.attention.argmax(1), concepts)
    return np.asarray(patches.places[-1][shown])


def paint_out(model: Model, frames: Pixels, places: ArrayLike, pixels: ArrayLike = False) -> Pixels:
    """Frames [..., H, W, 3] with the patches at `places`, and any `pixels` [H, W], painted."""
    grid = grid_of(model)
    hidden = grid.spread(np.isin(np.arange(grid.size), places)) | np.asarray(pixels)
    # The frame's own median, since the model's would paint Enduro's grass over its ice.
    background = np.quantile(frames, 0.5, axis=-2, keepdims=True, method="lower")
    return np.where(hidden[..., None], background, frames)


def concept_index(model: Model, name: str) -> int:
    for index, concept in enumerate(model.concepts):
        if concept.casefold() == name.casefold():
            return index
    raise InvalidInputError(
        f"{model.name} has no concept {name!r}: use {', '.join(model.concepts)}"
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
