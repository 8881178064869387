"""Finds concepts, and the settings that suit them. docs/concepts.md has the method."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from policylens_common.patches import Grid, Pixels
from policylens_server.concepts.blobs import pack
from policylens_server.concepts.checks import enough_slots
from policylens_server.concepts.fitting import fit_rules, without_slivers
from policylens_server.concepts.movers import Mover, find_movers, merged
from policylens_server.concepts.naming import mover_name, numbered
from policylens_server.concepts.parts import Motion
from policylens_server.concepts.rules import label_pixels
from policylens_server.concepts.still import find_gauges, find_still_objects
from policylens_server.configs.library import DISCOVERY_STEPS
from policylens_server.configs.schema import MAX_REACH, NEWEST_REVISION, Concept
from policylens_server.errors import PreconditionError

MAX_MOVERS, MAX_GAUGES, MAX_STILL = 8, 2, 2  # together, the most concepts that a model may have
# For every environment. They are near those of the bundled agents.
COMMON: dict[str, Any] = {
    "steps": DISCOVERY_STEPS,
    "guidance": {"frames": 600, "batches": 2},
    "ppo": {"epochs": 3, "gae_lambda": 0.9},
}


def discover(motion: Motion, patch_size: int | None = None) -> dict[str, Any]:
    """A config's settings, but for the environment's."""
    movers = find_movers(motion)
    if not movers:
        raise PreconditionError(
            "random play showed nothing that moves and keeps its colours: "
            "write colour rules, or draw boxes"
        )
    anchor = movers[0] if movers[0].is_anchor else None
    movers = _fewest(movers)
    concepts = [Concept(name=mover_name(mover), rules=fit_rules(mover, movers)) for mover in movers]
    if len(movers) == MAX_MOVERS:
        concepts[-1] = concepts[-1].model_copy(update={"name": "other mover"})
    concepts += islice(find_gauges(motion, movers), MAX_GAUGES)
    concepts += list(islice(find_still_objects(motion, movers, concepts), MAX_STILL))
    concepts = numbered(concepts)

    frames = motion.sampled.thinned(400).frames
    labels = label_pixels(frames, concepts)
    facing = anchor is not None and _turns(labels == 1)
    side = round(math.sqrt(motion.height * motion.width) / 18)  # which is 10 for Atari
    if anchor and facing:  # its facing is read from the patches that it covers
        side = min(side, round(max(anchor.size) / 3))
    grid = Grid(motion.height, motion.width, patch_size or min(max(side, 4), 16))
    for index, concept in list(enumerate(concepts))[anchor is not None :]:
        concepts[index] = _refilled(without_slivers(concept, labels == index + 1, grid), frames)
    labels = label_pixels(frames, concepts)
    strides = [np.quantile(np.hypot(*mover.main.steps.T), 0.95) for mover in movers]
    network = {
        "revision": NEWEST_REVISION,
        "patch_size": grid.side,
        "history": 3,
        "keep": enough_slots((grid.concepts(labels) > 0).sum(1)),
        "object_radius": _radius(movers, grid),
        "reach": min(round(1.25 * max(strides)) + 6, MAX_REACH),
        "policy_width": 96,
        "scenery": "changing" if _scenery_changes(frames) else "fixed",
    }
    return {
        "concepts": [concept.model_dump(exclude_defaults=True) for concept in concepts],
        "anchor": concepts[0].name if anchor else None,
        "network": network | ({"facing": True} if facing else {}),
        **COMMON,
    }


def _refilled(concept: Concept, frames: Pixels) -> Concept:
    """A gauge is full at the most that its rules mark."""
    if concept.kind != "gauge":
        return concept
    full = float(label_pixels(frames, [concept]).sum((1, 2)).max())
    return concept.model_copy(update={"full_area": full or concept.full_area})


def _fewest(movers: Sequence[Mover]) -> list[Mover]:
    """The anchor, then small movers before large, so that they win the patches that they share.

    If there are too many, the rarest become one.
    """
    ranked = sorted(movers, key=lambda one: (not one.is_anchor, -len(np.unique(one.blobs.frame))))
    common, rare = ranked[: MAX_MOVERS - 1], ranked[MAX_MOVERS - 1 :]
    common.sort(key=lambda one: (not one.is_anchor, one.size[0] * one.size[1]))
    return common + ([merged(rare)] if rare else [])


def _radius(movers: Sequence[Mover], grid: Grid) -> int:
    """Wide enough to join a sprite's patches, unless that would join a crowd too."""
    radius = float(min(max(max(mover.size) for mover in movers), 4 * grid.side))
    for mover in movers:
        sprites = mover.sprites[mover.sprites.area >= mover.sprites.area.max() / 4]
        apart = np.linalg.norm(sprites.centre[:, None] - sprites.centre, axis=2)
        apart[(sprites.frame[:, None] != sprites.frame) | (apart == 0)] = np.inf
        radius = min(radius, 0.6 * np.median(apart.min(1)))
    return round(max(radius, 0.9 * grid.side))


def _turns(anchor: np.ndarray) -> bool:
    """Whether the anchor, as masks [n, H, W], tapers to a point that goes round."""
    shown = anchor[anchor.any((1, 2))]
    ways = []
    for profile in (shown.sum(1), shown.sum(2)):
        weights = profile / profile.sum(1, keepdims=True)
        offsets = np.arange(profile.shape[1]) - weights @ np.arange(profile.shape[1])[:, None]
        skew = (weights * offsets**3).sum(1) / ((weights * offsets**2).sum(1) + 1e-6) ** 1.5
        ways += [skew > 0.3, skew < -0.3]
    return len(shown) > 0 and all(way.mean() > 0.08 for way in ways)


def _scenery_changes(frames: Pixels) -> bool:
    """Whether, at times, much of the screen has colours that it usually lacks."""
    packed = pack(frames[:, ::4, ::4])
    usual = np.sort(packed, axis=0)[len(packed) // 2]
    return bool((np.isin(packed, usual, invert=True).mean((1, 2)) > 0.3).mean() > 0.01)
