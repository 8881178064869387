"""Tells apart two concepts that share a patch, which an SCT gives to the earlier alone."""

from collections.abc import Callable

import numpy as np

from policylens_common.patches import Indices, Pixels
from policylens_server.models.contract import Flags, Floats

Encode = Callable[[Indices, Pixels], Floats]  # an SCT's tokens, from places and their patches
APART = 40  # the distance in RGB at which colours differ; noise stays below it
MOST_COLOURS = 4  # in a patch, besides the scenery
SURE = 2.0  # the logits by which a colour must open the gate, and favour its concept
# A colour with more of its pixels against the patch's own concept is that sprite's trim, or JPEG's.
TOUCHING = 0.5


def pixel_owners(
    encode: Encode, places: Indices, concepts: Indices, patches: Pixels, scenery: Pixels
) -> Indices:
    """[n, side, side]: the concept to which each pixel of `patches` belongs.

    That is its patch's own, unless the encoder takes its colour, alone on the `scenery`, for a
    later concept. Another colour must then pass for the patch's own concept.
    """
    colours = _colours(patches, scenery)
    counts = colours.max((1, 2), initial=0)
    numbers = np.arange(MOST_COLOURS + 1)
    owners = concepts[:, None].repeat(len(numbers), 1)  # by patch and colour
    slots, tried = np.nonzero((counts[:, None] > 1) & (numbers > 0) & (numbers <= counts[:, None]))
    if len(slots):
        shown = colours[slots] == tried[:, None, None]
        tokens = encode(places[slots], np.where(shown[..., None], patches[slots], scenery[slots]))
        gates, scores, own = tokens[:, 0], tokens[:, 4:], concepts[slots]
        seen, lead = scores.argmax(1), scores.max(1) - scores[np.arange(len(slots)), own]
        is_own = (gates > 0) & (seen == own)
        own_pixels = np.zeros(colours.shape, np.bool_)
        np.logical_or.at(own_pixels, slots[is_own], shown[is_own])
        touching = (shown & _beside(own_pixels[slots])).sum((1, 2))
        apart = own_pixels[slots].any((1, 2)) & (touching <= TOUCHING * shown.sum((1, 2)))
        others = apart & (seen > own) & (gates > SURE) & (lead > SURE)
        owners[slots[others], tried[others]] = seen[others]
    return owners[np.arange(len(patches))[:, None, None], colours]


def _beside(pixels: Flags) -> Flags:
    """[n, side, side]: whether any of a pixel's four neighbours is among `pixels`."""
    wide = np.pad(pixels, [(0, 0), (1, 1), (1, 1)])
    return wide[:, :-2, 1:-1] | wide[:, 2:, 1:-1] | wide[:, 1:-1, :-2] | wide[:, 1:-1, 2:]


def _colours(patches: Pixels, scenery: Pixels) -> Indices:
    """[n, side, side]: 0 for scenery, and a number from 1 for each colour.

    Each new colour is the pixel that is furthest from all so far, and pixels go to the nearest.
    """
    pixels, behind = (np.moveaxis(p, 3, 0).astype(np.float32, "C") for p in (patches, scenery))
    gaps = np.square(pixels - behind).sum(0)
    colours = np.zeros(gaps.shape, np.intp)
    for number in range(1, MOST_COLOURS + 1):
        left = np.flatnonzero(gaps.max((1, 2)) > APART**2)
        if not len(left):
            break
        rows, columns = np.divmod(gaps[left].reshape(len(left), -1).argmax(1), gaps.shape[2])
        to_new = np.square(pixels[:, left] - pixels[:, left, rows, columns, None, None]).sum(0)
        colours[left] = np.where(to_new < gaps[left], number, colours[left])
        gaps[left] = np.minimum(to_new, gaps[left])
    return colours
