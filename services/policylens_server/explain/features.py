"""Concept features: what an agent saw on a frame, as a row of a trace."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens_server.explain.scene import Anchor, Bearing, Scene

OF_ANCHOR = ("count", *Anchor._fields)
OF_OTHERS = ("count", *Bearing._fields)


def feature_stem(concept: str) -> str:
    """A name that a predicate can use, such as `road_edge` for "Road Edge"."""
    stem = re.sub(r"\W+", "_", concept.lower()).strip("_")
    return stem if stem.isidentifier() else f"concept_{stem}"


def feature_stems(concepts: Iterable[str]) -> dict[str, str]:
    """By concept. Where only symbols, such as emoji, tell two apart, those are spelled out."""
    stems = {concept: feature_stem(concept) for concept in concepts}
    uses = Counter(stems.values())
    return {
        concept: feature_stem("".join(map(_spelled_out, concept))) if uses[stem] > 1 else stem
        for concept, stem in stems.items()
    }


def _spelled_out(letter: str) -> str:
    if unicodedata.category(letter)[0] != "S" and unicodedata.category(letter) != "Cn":
        return letter
    return f" {unicodedata.name(letter, hex(ord(letter)))} "  # an emoji may be newer than Python


def feature_names(model: Model) -> list[str]:
    stems = feature_stems(model.concepts)
    return [
        f"{stems[concept]}_{measure}"
        for concept in model.concepts
        for measure in (OF_ANCHOR if concept == model.anchor else OF_OTHERS)
    ] + [f"{stems[name]}_level" for name in model.concepts if name in model.full_areas]


def feature_values(model: Model, scene: Scene) -> list[float]:
    """Each concept's count and its object nearest the origin, and then each gauge's level.

    y grows downwards. A concept that is not seen has all zeros.
    """
    values: list[float] = []
    for concept, name in enumerate(model.concepts):
        own = scene.of(concept)
        if not own:
            values += [0] * len(OF_ANCHOR if name == model.anchor else OF_OTHERS)
        elif scene.anchor and name == model.anchor:
            values += [len(own), *scene.anchor]
        else:
            origin = 0 if scene.origin is None else scene.origin
            nearest = min(own, key=lambda one: float(np.hypot(*(one.centre - origin))))
            values += [len(own), *scene.bearing(nearest)]
    return [*values, *scene.levels.values()]
