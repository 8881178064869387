"""Annotation sets in the store, and their labels for a game's concepts."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from policylens.v1.training_pb2 import AnnotationSet
from policylens_common.patches import Grid
from policylens_server import npz
from policylens_server.concepts.annotations import Box, Boxes, label_boxes, match_categories
from policylens_server.errors import InvalidInputError
from policylens_server.storage.collection import Collection
from policylens_server.storage.store import Store

FRAMES, BOXES = "frames.npz", "boxes.json"


class AnnotationSets:
    def __init__(self, store: Store) -> None:
        self.collection = Collection(store, "annotationSets", "annotation set", AnnotationSet)

    def add(self, drawn: Boxes, request_id: str = "") -> AnnotationSet:
        annotation_set = AnnotationSet(
            categories=sorted({box.category for box in drawn.boxes}),
            labelled_frames=len(drawn.frames),
            unlabelled_frames=drawn.unlabelled,
            boxes=len(drawn.boxes),
            frame_height=drawn.frames.shape[1],
            frame_width=drawn.frames.shape[2],
        )
        annotation_set.create_time.GetCurrentTime()
        boxes = json.dumps([asdict(box) for box in drawn.boxes]).encode()
        files = {FRAMES: npz.pack({"frames": drawn.frames}, compressed=True), BOXES: boxes}
        return self.collection.add(annotation_set, files, request_id)

    def match(self, name: str, concepts: Sequence[str], grid: Grid) -> dict[str, int]:
        """Each category's label. Refuses a set that does not fit."""
        annotation_set = self.collection.get(self.collection.id(name))
        if (annotation_set.frame_height, annotation_set.frame_width) != (grid.height, grid.width):
            raise InvalidInputError(
                f"the annotated frames are {annotation_set.frame_height}×"
                f"{annotation_set.frame_width}, but the game's are "
                f"{grid.height}×{grid.width}"
            )
        return match_categories(annotation_set.categories, concepts)

    def labels(self, name: str, concepts: Sequence[str], grid: Grid) -> bytes:
        """An npz of the frames and their pixel labels."""
        identifier, label_of = self.collection.id(name), self.match(name, concepts, grid)
        frames = npz.unpack(self.collection.read(identifier, FRAMES))["frames"]
        boxes = [Box(**box) for box in json.loads(self.collection.read(identifier, BOXES))]
        labels = label_boxes(frames, boxes, label_of)
        return npz.pack({"frames": frames, "labels": labels}, compressed=True)
