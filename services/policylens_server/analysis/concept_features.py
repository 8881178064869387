"""Plain words for the concept features of a pixel agent, such as `ball_dy` and `player_vx`.

The features are known by their names, which explain/features.py gives them. Sentences use the same
words as labels, from here.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.arrays import States
from policylens_server.traces.trace import Feature

UNITS = "Labels give distances in pixels, and speeds in pixels a step."

STILL = 0.5  # pixels a step that do not count as motion

# The words for a negative and a positive value of each kind of feature.
OFFSETS = {"dx": ("left of", "right of"), "dy": ("above", "below")}
MOTIONS = {
    "vx": ("moving left", "moving right"),
    "vy": ("moving up", "moving down"),
    "approach": ("leaving", "approaching"),
}
_POSITIONS = {"x": "from the left", "y": "from the top"}


@dataclass(frozen=True)
class ConceptFeature:
    """What one feature measures of one concept. It is 0 when the concept is not seen."""

    concept: str
    kind: str  # such as `dx`
    origin: str  # what offsets are measured from
    motion: tuple[int, int]  # the concept's `vx` and `vy` features

    def is_indirect(self, states: States) -> bool:
        """Whether the concept stays put, as a gauge does. Then its offset tracks the anchor."""
        moving = np.abs(states[:, self.motion]).max(axis=1) >= 1
        return self.kind != "count" and bool(moving.mean() < 0.1)

    @property
    def is_obscure(self) -> bool:
        """A speed towards the anchor is harder to picture than one along the screen."""
        return self.kind == "approach"

    def rounded(self, cuts: Iterable[float]) -> set[float]:
        """Cuts at whole pixels, or half pixels a step, placed so that "over" is exact."""
        if self.kind in MOTIONS:
            marks = {math.copysign(max(round(abs(cut) / STILL), 1) * STILL, cut) for cut in cuts}
            marks |= {-STILL, STILL} if {-STILL, STILL} & marks else set()
        else:
            marks = {round(cut) + 0.0 for cut in cuts}
        above = {math.nextafter(mark, math.inf) for mark in marks if mark >= 0}
        return above | {mark for mark in marks if mark <= 0}

    def needs_no_number(self, cut: float) -> bool:
        """Whether a cut reads as just "moving up" or "above the player"."""
        return abs(abs(cut) - (STILL if self.kind in MOTIONS else 0)) < 1e-9

    def words(self, low: float, high: float) -> str:
        """For the values between two bounds. A value on a bound belongs with those nearer 0.

        So -0.0 and 0.0 are different bounds, which put 0 above and below them.
        """
        low_side, high_side = (math.copysign(1, bound) for bound in (low, high))
        if self.kind in _POSITIONS and (high == 0 or (low, high) == (0, math.inf)):
            return f"{'no ' * (high == 0)}{self.concept} in view"
        if low_side != high_side:  # a denial also holds of an unseen concept, whose value is 0
            beyond = [self._over(bound) for bound in (low, high) if math.isfinite(bound)]
            if len(beyond) == 2:
                return f"{self.concept} neither {beyond[0]} nor {beyond[1]}"
            return f"{self.concept} not {beyond[0]}"
        near, far = sorted((abs(low), abs(high)))
        if far == math.inf:
            return f"{self.concept} {self._over(low_side * near)}"
        amount = f"{near:g} to {far:g}" if near else f"up to {far:g}"
        return f"{self.concept} {self._phrase(low_side > 0, amount)}"

    def _over(self, bound: float) -> str:
        positive = math.copysign(1, bound) > 0
        if self.kind in MOTIONS:
            speed = {0: " at any speed", STILL: ""}.get(abs(bound), f" faster than {abs(bound):g}")
            return MOTIONS[self.kind][positive] + speed
        amount = f"over {abs(bound):g}" if bound or self.kind in _POSITIONS else ""
        return self._phrase(positive, amount)

    def _phrase(self, positive: bool, amount: str) -> str:
        if self.kind in MOTIONS:
            return f"{MOTIONS[self.kind][positive]} at {amount}"
        if self.kind in _POSITIONS:
            return f"{amount} px {_POSITIONS[self.kind]}"
        return f"{amount} px " * bool(amount) + f"{OFFSETS[self.kind][positive]} {self.origin}"


def concept_features(features: Sequence[Feature]) -> dict[int, ConceptFeature]:
    """By column, for the concepts that have a count, a position and a motion."""
    names = {f.name: index for index, f in enumerate(features) if not f.categories}
    stems = [name.removesuffix("_count") for name in sorted(names) if name.endswith("_count")]

    def having(*kinds: str) -> list[str]:
        return [stem for stem in stems if all(f"{stem}_{kind}" in names for kind in kinds)]

    anchors, others = having("x", "y", "vx", "vy"), having("dx", "dy", "vx", "vy", "approach")
    origin = f"the {anchors[0].replace('_', ' ')}" if anchors else "the middle"
    measures = {}
    for index, feature in enumerate(features if others else ()):
        stem, _, kind = feature.name.rpartition("_")
        if stem in anchors + others and kind in (*OFFSETS, *MOTIONS, *_POSITIONS, "count"):
            motion = names[f"{stem}_vx"], names[f"{stem}_vy"]
            measures[index] = ConceptFeature(stem.replace("_", " "), kind, origin, motion)
    return measures


def gauge_offsets(features: Sequence[Feature]) -> set[str]:
    """The offsets and motions of gauges. A gauge stays put, so they only track the anchor."""
    gauges = [f.name.removesuffix("_level") for f in features if f.name.endswith("_level")]
    return {
        features[index].name
        for index, measure in concept_features(features).items()
        if measure.kind != "count" and measure.concept.replace(" ", "_") in gauges
    }
