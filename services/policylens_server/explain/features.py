"""Concept features: what an agent saw on a frame, as a row of a trace."""

import re
from collections.abc import Sequence

import numpy as np

from policylens_server.explain.objects import SceneObject, find_anchor

OF_ANCHOR = ("count", "x", "y", "vx", "vy")
OF_OTHERS = ("count", "dx", "dy", "vx", "vy", "approach")


def feature_stem(concept: str) -> str:
    """A name that a predicate can use, such as `road_edge` for "Road Edge"."""
    stem = re.sub(r"\W+", "_", concept.lower()).strip("_")
    return stem if stem.isidentifier() else f"concept_{stem}"


def feature_names(concepts: Sequence[str], anchor: str | None) -> list[str]:
    return [
        f"{feature_stem(concept)}_{measure}"
        for concept in concepts
        for measure in (OF_ANCHOR if concept == anchor else OF_OTHERS)
    ]


def feature_values(
    seen: list[SceneObject],
    concepts: Sequence[str],
    anchor: str | None,
    middle: tuple[float, float],
) -> list[float]:
    """Each concept's count, and its object nearest the anchor (or else the screen's `middle`).

    y grows downwards. A concept that is not seen has all zeros.
    """
    found = find_anchor(seen, list(concepts).index(anchor) if anchor else None)
    origin = found.centre if found else np.array(middle)
    values: list[float] = []
    for index, concept in enumerate(concepts):
        own = [one for one in seen if one.concept == index]
        if not own:
            values += [0] * len(OF_ANCHOR if concept == anchor else OF_OTHERS)
        elif found and concept == anchor:
            values += [len(own), *found.centre, *found.motion]
        else:
            nearest = min(own, key=lambda one: float(np.hypot(*(one.centre - origin))))
            offset = nearest.centre - origin
            values += [len(own), *offset, *nearest.motion, approach(offset, nearest.motion)]
    return [round(float(value), 1) + 0.0 for value in values]  # adding 0 turns -0 into 0


def approach(offset: np.ndarray, motion: np.ndarray) -> float:
    """The part of an object's own motion that is towards the anchor."""
    return float(-offset @ motion / max(np.hypot(*offset), 1))
