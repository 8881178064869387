"""Paints concepts and regions out of frames, with the background of each line."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from policylens.patches import SIDE, Pixels
from policylens.v1.inference_pb2 import Region, WhatIfRequest
from policylens.v1.models_pb2 import Model
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.episode import Episode

MAX_REGIONS = 1000


async def hide(request: WhatIfRequest, frames: Sequence[Pixels], batcher: Batcher) -> list[Pixels]:
    model = batcher.engine.model
    if not (request.hidden_concepts or request.hidden_regions):
        raise InvalidInputError("name a concept or a region to hide")
    concepts = [_concept_index(model, name) for name in set(request.hidden_concepts)]
    regions = _covered(model, request.hidden_regions)
    game, painted = Episode(batcher), []
    for frame in frames:
        decision = await game.replay([frame])
        shown = (decision.gates[-1] > 0) & np.isin(decision.attention.argmax(1), concepts)
        painted.append(paint_out(model, frame, decision.places[-1][shown], regions))
    return painted


def paint_out(model: Model, frames: Pixels, places: ArrayLike, pixels: ArrayLike = False) -> Pixels:
    """Frames [..., H, W, 3] with the patches at `places`, and any `pixels` [H, W], painted."""
    patches = np.isin(np.arange(model.rows * model.columns), places).reshape(model.rows, -1)
    hidden = patches.repeat(SIDE, 0).repeat(SIDE, 1)[: model.frame_height] | np.asarray(pixels)
    # The frame's own median, since the model's would paint Enduro's grass over its ice.
    background = np.quantile(frames, 0.5, axis=-2, keepdims=True, method="lower")
    return np.where(hidden[..., None], background, frames)


def _concept_index(model: Model, name: str) -> int:
    for index, concept in enumerate(model.concepts):
        if concept.casefold() == name.casefold():
            return index
    raise InvalidInputError(
        f"{model.name} has no concept {name!r}: use {', '.join(model.concepts)}"
    )


def _covered(model: Model, regions: Sequence[Region]) -> np.ndarray:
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
