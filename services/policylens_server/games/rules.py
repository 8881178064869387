"""Colour rules, which annotate frames for the guider. They never run in a model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from policylens_server.games.config import Concept, Rule


def label_pixels(frames: NDArray[np.uint8], concepts: Sequence[Concept]) -> NDArray[np.uint8]:
    """Maps [n, H, W, 3] to [n, H, W]: 0 for background, else 1 + the pixel's first concept."""
    packed = _pack(frames)
    labels = np.zeros(packed.shape, np.uint8)
    for number, concept in reversed(list(enumerate(concepts, 1))):
        for rule in concept.rules:
            window = (slice(None), _slice(rule.rows), _slice(rule.columns))
            labels[window][_matches(packed[window], rule)] = number
    return labels


def _matches(packed: NDArray[np.int32], rule: Rule) -> NDArray[np.bool_]:
    if rule.colours is None:
        return np.ones(packed.shape, np.bool_)
    return np.isin(packed, _pack(np.array(rule.colours, np.uint8)), kind="sort")


def _pack(pixels: NDArray[np.uint8]) -> NDArray[np.int32]:
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.int32)
    packed: NDArray[np.int32] = red << 16 | green << 8 | blue
    return packed


def _slice(span: tuple[int, int] | None) -> slice:
    return slice(span[0], span[1] + 1) if span else slice(None)
