"""The objects that a model saw, from its kept patches."""

from dataclasses import dataclass

import numpy as np

from policylens_server.models.contract import Floats, Patches

SAME_OBJECT = 6  # pixels between the centres that two patches of one object report


@dataclass(frozen=True)
class SceneObject:
    """The kept patches that show one object."""

    concept: int
    centre: Floats  # (x, y)
    motion: Floats
    places: list[int]
    votes: Floats  # [actions]


def find_objects(patches: Patches) -> list[SceneObject]:
    kept = np.flatnonzero(patches.gates[-1])
    if not len(kept):
        return []
    concepts, centres = patches.attention[kept].argmax(1), patches.centres[kept]
    near = np.linalg.norm(centres[:, None] - centres, axis=2) < SAME_OBJECT
    first = (near & (concepts[:, None] == concepts)).argmax(1)
    while (first != first[first]).any():  # follow chains of neighbours to their start
        first = first[first]
    found = []
    for leader in np.unique(first):
        slots = kept[first == leader]
        weights = patches.shares[slots] / patches.shares[slots].sum()
        found.append(
            SceneObject(
                concept=int(concepts[leader]),
                centre=weights @ patches.centres[slots],
                motion=weights @ patches.motions[slots],
                places=patches.places[-1, slots].tolist(),
                votes=patches.votes[slots].sum(0),
            )
        )
    return found
