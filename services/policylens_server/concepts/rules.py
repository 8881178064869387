"""Colour rules, which annotate frames for the guider. They never run in a model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from policylens_server.concepts.blobs import Blobs, Mask, Numbers, chunks, pack, segment
from policylens_server.configs.schema import Colours, Concept, Rule


def label_pixels(frames: NDArray[np.uint8], concepts: Sequence[Concept]) -> NDArray[np.uint8]:
    """Maps [n, H, W, 3] to [n, H, W]: 0 for background, else 1 + the pixel's first concept."""
    labels = np.zeros(frames.shape[:3], np.uint8)
    for part in chunks(len(frames)):
        packed, segmented = pack(frames[part]), None
        for number, concept in reversed(list(enumerate(concepts, 1))):
            for rule in concept.rules:
                window = (slice(None), _slice(rule.rows), _slice(rule.columns))
                if rule.blob_width or rule.blob_height:
                    blobs, blob_of = segmented = segmented or segment(packed)
                    marked = _fitting_blobs(blobs, rule)[blob_of[window]]
                else:
                    marked = _coloured(packed[window], rule)
                labels[part][window][_narrowed(marked, packed[window], rule)] = number
    return labels


def _coloured(packed: Numbers, rule: Rule) -> Mask:
    marked = ~_among(packed, rule.except_colours)
    return marked if rule.colours is None else marked & _among(packed, rule.colours)


def _fitting_blobs(blobs: Blobs, rule: Rule) -> Mask:
    fitting = _coloured(blobs.colour, rule)
    for span, length in ((rule.blob_width, blobs.width), (rule.blob_height, blobs.height)):
        if span:
            fitting &= (span[0] <= length) & (length <= span[1])
    return fitting


def _narrowed(marked: Mask, packed: Numbers, rule: Rule) -> Mask:
    if rule.on_lines_with is not None:
        marked &= _among(packed, rule.on_lines_with).any(axis=2, keepdims=True)
    if rule.width is None and rule.alone is None:
        return marked
    return _fitting_runs(marked, rule)


def _fitting_runs(marked: Mask, rule: Rule) -> Mask:
    # The border keeps lines and frames apart in the flat array.
    bordered = np.pad(marked, [(0, 0), (1, 1), (1, 1)])
    flat, line = bordered.reshape(-1), bordered.shape[2]
    pixels = np.flatnonzero(flat)
    run = np.cumsum(~flat[pixels - 1])
    if rule.alone is not None:
        around = [down + across for down in (-line, line) for across in (-1, 0, 1)]
        touches = np.bincount(run, flat[pixels[:, None] + around].any(axis=1))[run]
        flat[pixels] &= (touches == 0) == rule.alone
    if rule.width is not None:
        width = np.bincount(run)[run]
        flat[pixels] &= (rule.width[0] <= width) & (width <= rule.width[1])
    return bordered[:, 1:-1, 1:-1]


def _among(packed: Numbers, colours: Colours) -> Mask:
    return np.isin(packed, pack(np.array(colours, np.uint8).reshape(-1, 3)), kind="sort")


def _slice(span: tuple[int, int] | None) -> slice:
    return slice(span[0], span[1] + 1) if span else slice(None)
