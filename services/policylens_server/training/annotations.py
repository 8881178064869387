"""Annotation sets in the store, and their labels for a config."""

import io
import json
from dataclasses import asdict

import numpy as np

from policylens.patches import Grid
from policylens.v1.training_pb2 import AnnotationSet
from policylens_server.errors import InvalidInputError
from policylens_server.games.config import GameConfig
from policylens_server.games.environments import describe
from policylens_server.platform.shelf import Shelf, new_id
from policylens_server.platform.store import Store
from policylens_server.training.coco import Box, Boxes

FRAMES, BOXES = "frames.npz", "boxes.json"


class AnnotationSets:
    def __init__(self, store: Store) -> None:
        self.shelf = Shelf(store, "annotationSets", "annotation set", AnnotationSet)

    def add(self, drawn: Boxes) -> AnnotationSet:
        identifier = new_id()
        annotation_set = AnnotationSet(
            name=self.shelf.name(identifier),
            categories=sorted({box.category for box in drawn.boxes}),
            labelled_frames=len(drawn.frames),
            unlabelled_frames=drawn.unlabelled,
            boxes=len(drawn.boxes),
            frame_height=drawn.frames.shape[1],
            frame_width=drawn.frames.shape[2],
        )
        annotation_set.create_time.GetCurrentTime()
        boxes = json.dumps([asdict(box) for box in drawn.boxes]).encode()
        self.shelf.create(
            identifier, annotation_set, {FRAMES: _pack(frames=drawn.frames), BOXES: boxes}
        )
        return annotation_set

    def match(self, name: str, config: GameConfig) -> dict[str, int]:
        """Each category's label. Refuses a set that does not fit the config."""
        annotation_set = self.shelf.get(self.shelf.id(name))
        grid = Grid(describe(config.environment.id).height)
        if (annotation_set.frame_height, annotation_set.frame_width) != (grid.height, grid.width):
            raise InvalidInputError(
                f"the annotated frames are {annotation_set.frame_height}×"
                f"{annotation_set.frame_width}, but those of {config.environment.id} are "
                f"{grid.height}×{grid.width}"
            )
        labels = {_plain(concept): label for label, concept in enumerate(config.concept_names, 1)}
        for category in annotation_set.categories:
            if _plain(category) not in labels:
                raise InvalidInputError(
                    f"category {category!r} is not one of the config's concepts: "
                    f"{', '.join(config.concept_names)}"
                )
        matched = {category: labels[_plain(category)] for category in annotation_set.categories}
        for label, concept in enumerate(config.concept_names, 1):
            if label not in matched.values():
                raise InvalidInputError(f"concept {concept!r} has no box in the annotations")
        return matched

    def labels(self, name: str, config: GameConfig) -> bytes:
        """An npz of the frames and their pixel labels."""
        identifier, label_of = self.shelf.id(name), self.match(name, config)
        frames = np.load(io.BytesIO(self.shelf.read(identifier, FRAMES)))["frames"]
        boxes = [Box(**box) for box in json.loads(self.shelf.read(identifier, BOXES))]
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
