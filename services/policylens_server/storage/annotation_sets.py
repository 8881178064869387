"""Annotation sets in the store, and their labels for a game's concepts."""

import io
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from policylens.patches import Grid, Pixels
from policylens.v1.training_pb2 import AnnotationSet
from policylens_server.errors import InvalidInputError
from policylens_server.storage.collection import Collection, new_id
from policylens_server.storage.store import Store

FRAMES, BOXES = "frames.npz", "boxes.json"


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


class AnnotationSets:
    def __init__(self, store: Store) -> None:
        self.collection = Collection(store, "annotationSets", "annotation set", AnnotationSet)

    def add(self, drawn: Boxes, request_id: str = "") -> AnnotationSet:
        identifier = new_id(request_id)
        annotation_set = AnnotationSet(
            name=self.collection.name(identifier),
            categories=sorted({box.category for box in drawn.boxes}),
            labelled_frames=len(drawn.frames),
            unlabelled_frames=drawn.unlabelled,
            boxes=len(drawn.boxes),
            frame_height=drawn.frames.shape[1],
            frame_width=drawn.frames.shape[2],
        )
        annotation_set.create_time.GetCurrentTime()
        boxes = json.dumps([asdict(box) for box in drawn.boxes]).encode()
        self.collection.create(
            identifier, annotation_set, {FRAMES: _pack(frames=drawn.frames), BOXES: boxes}
        )
        return self.collection.get(identifier)

    def match(self, name: str, concepts: Sequence[str], grid: Grid) -> dict[str, int]:
        """Each category's label. Refuses a set that does not fit."""
        annotation_set = self.collection.get(self.collection.id(name))
        if (annotation_set.frame_height, annotation_set.frame_width) != (grid.height, grid.width):
            raise InvalidInputError(
                f"the annotated frames are {annotation_set.frame_height}×"
                f"{annotation_set.frame_width}, but the game's are "
                f"{grid.height}×{grid.width}"
            )
        labels = {_plain(concept): label for label, concept in enumerate(concepts, 1)}
        for category in annotation_set.categories:
            if _plain(category) not in labels:
                raise InvalidInputError(
                    f"category {category!r} is not one of the concepts: {', '.join(concepts)}"
                )
        matched = {category: labels[_plain(category)] for category in annotation_set.categories}
        for label, concept in enumerate(concepts, 1):
            if label not in matched.values():
                raise InvalidInputError(f"concept {concept!r} has no box in the annotations")
        return matched

    def labels(self, name: str, concepts: Sequence[str], grid: Grid) -> bytes:
        """An npz of the frames and their pixel labels."""
        identifier, label_of = self.collection.id(name), self.match(name, concepts, grid)
        frames = np.load(io.BytesIO(self.collection.read(identifier, FRAMES)))["frames"]
        boxes = [Box(**box) for box in json.loads(self.collection.read(identifier, BOXES))]
        labels = np.zeros(frames.shape[:3], np.uint8)
        for box in sorted(boxes, key=lambda box: -label_of[box.category]):  # the first on top
            labels[box.frame, box.top : box.bottom, box.left : box.right] = label_of[box.category]
        return _pack(frames=frames, labels=labels)


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _pack(**arrays: np.ndarray) -> bytes:
    packed = io.BytesIO()
    np.savez_compressed(packed, allow_pickle=False, **arrays)
    return packed.getvalue()
