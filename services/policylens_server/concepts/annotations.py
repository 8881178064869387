"""Boxes drawn on frames, and the pixel labels that they give."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from policylens_common.patches import Pixels
from policylens_server.errors import InvalidInputError
from policylens_server.traces.table import composed


@dataclass(frozen=True)
class Box:
    frame: int
    category: str
    top: int
    bottom: int  # this and `right` are one past the last pixel
    left: int
    right: int


@dataclass(frozen=True)
class Boxes:
    frames: Pixels  # those with a box; a frame without one is unlabelled, not empty
    boxes: list[Box]
    unlabelled: int


def match_categories(categories: Sequence[str], concepts: Sequence[str]) -> dict[str, int]:
    """Each category's label. Refuses unless categories and concepts pair up."""
    labels = {_plain(concept): label for label, concept in enumerate(concepts, 1)}
    for category in categories:
        if _plain(category) not in labels:
            raise InvalidInputError(
                f"category {category!r} is not one of the concepts: {', '.join(concepts)}"
            )
    matched = {category: labels[_plain(category)] for category in categories}
    for label, concept in enumerate(concepts, 1):
        if label not in matched.values():
            raise InvalidInputError(f"concept {concept!r} has no box in the annotations")
    return matched


def label_boxes(frames: Pixels, boxes: Sequence[Box], label_of: dict[str, int]) -> Pixels:
    """Pixel labels [n, H, W]. Where boxes overlap, the earlier concept wins."""
    labels = np.zeros(frames.shape[:3], np.uint8)
    for box in sorted(boxes, key=lambda box: -label_of[box.category]):
        labels[box.frame, box.top : box.bottom, box.left : box.right] = label_of[box.category]
    return labels


def _plain(name: str) -> str:
    return " ".join(composed(name).replace("_", " ").casefold().split())
