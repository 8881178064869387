"""Colour rules, which annotate frames for the guider. They never run in a model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from policylens_server.configs.schema import Colours, Concept, Rule

Mask = NDArray[np.bool_]


def label_pixels(frames: NDArray[np.uint8], concepts: Sequence[Concept]) -> NDArray[np.uint8]:
    """Maps [n, H, W, 3] to [n, H, W]: 0 for background, else 1 + the pixel's first concept."""
    packed = _pack(frames)
    labels = np.zeros(packed.shape, np.uint8)
    for number, concept in reversed(list(enumerate(concepts, 1))):
        for rule in concept.rules:
            window = (slice(None), _slice(rule.rows), _slice(rule.columns))
            labels[window][_matches(packed[window], rule)] = number
    return labels


def _matches(packed: NDArray[np.int32], rule: Rule) -> Mask:
    marked = ~_among(packed, rule.except_colours)
    if rule.colours is not None:
        marked &= _among(packed, rule.colours)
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


def _among(packed: NDArray[np.int32], colours: Colours) -> Mask:
    return np.isin(packed, _pack(np.array(colours, np.uint8).reshape(-1, 3)), kind="sort")


def _pack(pixels: NDArray[np.uint8]) -> NDArray[np.int32]:
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.int32)
    packed: NDArray[np.int32] = red << 16 | green << 8 | blue
    return packed


def _slice(span: tuple[int, int] | None) -> slice:
    return slice(span[0], span[1] + 1) if span else slice(None)
