"""What a model saw on a frame, measured once for its sentences and its features alike."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens_server.explain.objects import SceneObject, find_objects
from policylens_server.models.contract import Floats, Patches, grid_of


class Anchor(NamedTuple):
    x: float
    y: float
    vx: float
    vy: float


class Bearing(NamedTuple):
    """An object, seen from the origin."""

    dx: float
    dy: float
    vx: float
    vy: float
    approach: float  # the part of its own motion that is towards the origin


@dataclass(frozen=True)
class Scene:
    """Measures are rounded, so that a sentence and a predicate put them in the same class."""

    objects: list[SceneObject]
    anchor: Anchor | None
    origin: Floats | None  # the anchor's centre, or the screen's for a model with no anchor
    levels: dict[int, float]  # of each gauge, by concept: from 0 to 1

    def of(self, concept: int) -> list[SceneObject]:
        return [one for one in self.objects if one.concept == concept]

    def bearing(self, one: SceneObject) -> Bearing:
        """While the anchor is out of sight, offsets are 0, as they are for the policy."""
        offset = np.zeros(2) if self.origin is None else one.centre - self.origin
        approach = float(-offset @ one.motion / max(np.hypot(*offset), 1))
        return Bearing(*_tenths(*offset, *one.motion, approach))


def kind_of(model: Model, concept: int) -> str:
    """`object`, `gauge`, `signal` or `fixture`."""
    return model.concept_kinds.get(model.concepts[concept], "object")


def read_scene(model: Model, patches: Patches) -> Scene:
    concepts, (spots, areas) = patches.attention.argmax(1), _shown(model, patches)
    anchor, origin = None, np.array([model.frame_width / 2, model.frame_height / 2], np.float32)
    levels = {}
    for concept, name in enumerate(model.concepts):
        if name in model.full_areas:
            level = areas[concepts == concept].sum() / model.full_areas[name]
            levels[concept] = round(min(float(level), 1), 2)
        if name == model.anchor and (weights := areas * (concepts == concept)).any():
            weights /= weights.sum()
            origin = weights @ spots
            anchor = Anchor(*_tenths(*origin, *weights @ patches.motions))
    return Scene(
        find_objects(patches), anchor, origin if anchor or not model.anchor else None, levels
    )


def _shown(model: Model, patches: Patches) -> tuple[Floats, Floats]:
    """The centre [K, 2] and the area [K], in pixels, of what each kept patch shows."""
    kept = patches.gates[-1] > 0
    if patches.tokens is None:  # its graph gives only whole objects
        return patches.centres, kept * patches.shares
    grid, places = grid_of(model), patches.places[-1]
    tokens = patches.tokens[places]
    cells = np.stack([places % grid.columns, places // grid.columns], 1)
    # As sct/networks/objects.py reads a token, so that the origin is the policy's own.
    spots = (cells + (1 + tokens[:, 1:3]) / 2) * grid.side
    return spots, kept * (tokens[:, 3].clip(min=0.1) * grid.side) ** 2


def _tenths(*values: float) -> list[float]:
    return [round(float(value), 1) + 0.0 for value in values]  # adding 0 turns -0 into 0
