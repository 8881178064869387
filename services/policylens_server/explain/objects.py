"""One decision as a model gives it, and the objects that it saw."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model

Floats = NDArray[np.float32]
SAME_OBJECT = 6  # pixels between the centres that two patches of one object report


class Decision(NamedTuple):
    """A row of each output of the ONNX graph, as docs/models.md describes them."""

    logits: Floats
    bias: Floats
    value: Floats
    places: NDArray[np.int64]
    gates: Floats
    attention: Floats
    votes: Floats
    concept_votes: Floats
    centres: Floats
    motions: Floats
    shares: Floats


@dataclass(frozen=True)
class SceneObject:
    """The kept patches that show one object."""

    concept: int
    centre: Floats  # (x, y)
    motion: Floats
    places: list[int]
    votes: Floats  # [actions]


def find_objects(decision: Decision) -> list[SceneObject]:
    kept = np.flatnonzero(decision.gates[-1])
    if not len(kept):
        return []
    concepts, centres = decision.attention[kept].argmax(1), decision.centres[kept]
    near = np.linalg.norm(centres[:, None] - centres, axis=2) < SAME_OBJECT
    first = (near & (concepts[:, None] == concepts)).argmax(1)
    while (first != first[first]).any():  # follow chains of neighbours to their start
        first = first[first]
    found = []
    for leader in np.unique(first):
        slots = kept[first == leader]
        weights = decision.shares[slots] / decision.shares[slots].sum()
        found.append(
            SceneObject(
                concept=int(concepts[leader]),
                centre=weights @ decision.centres[slots],
                motion=weights @ decision.motions[slots],
                places=decision.places[-1, slots].tolist(),
                votes=decision.votes[slots].sum(0),
            )
        )
    return found


def find_anchor(seen: list[SceneObject], concept: int | None) -> SceneObject | None:
    """The largest object of the anchor concept."""
    candidates = [thing for thing in seen if thing.concept == concept]
    return max(candidates, key=lambda thing: len(thing.places), default=None)


def name_pair(model: Model, action: int, foil: int) -> tuple[str, str]:
    """What a player would call two actions, or ALE's names where that would not tell them apart."""
    labels = model.action_labels
    names = labels if labels and labels[action] != labels[foil] else model.actions
    return names[action], names[foil]
