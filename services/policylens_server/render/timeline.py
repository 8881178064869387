"""An episode's values and rewards: their plot, and the moments worth jumping to."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from policylens.v1.inference_pb2 import EpisodeStep
from policylens_common.display import RATE, merged_chances

JUMPS = 5  # of each kind
APART = 2 * RATE  # steps between two jumps
FALL_STEPS = 5  # over which a fall of the value is measured
LOOK_BACK = 8 * RATE  # a game may take seconds to count a lost life
BLIND_LEAD = RATE // 2  # steps before a loss, for an agent with no value to go by
POINTS = 500  # in the plot


class Setback(NamedTuple):
    step: int  # the decision
    what: str
    when: int  # the step on which the game counted it


class Timeline:
    def __init__(self, action_names: Sequence[str] = ()) -> None:
        self._names = action_names
        self.values, self.rewards, self._sureness = array("d"), array("d"), array("d")
        self.score, self._lives = 0.0, 0
        self._losses: dict[int, str] = {}

    def add(self, step: EpisodeStep) -> None:
        row, logits = len(self.values), step.explanation.logits
        if step.lives < self._lives:
            self._losses[row - 1] = "Lost a life"
        if step.reward < 0 and not step.frame.HasField("features"):
            self._losses[row] = f"Lost {-step.reward:,g} points".replace(" 1 points", " a point")
        if step.terminated and step.lives:
            self._losses[row] = "Game over"
        if self._names:
            each = np.exp(logits - np.logaddexp.reduce(logits))
            self._sureness.append(max(merged_chances(self._names, each).values()))
        self.values.append(step.explanation.value)
        self.rewards.append(step.reward)
        self.score, self._lives = self.score + step.reward, step.lives

    @property
    def has_values(self) -> bool:
        return bool(np.isfinite(self.values).all() and np.ptp(self.values) > 0)

    def surest(self) -> list[int]:
        return _apart(np.argsort(np.negative(self._sureness), kind="stable").tolist())

    def setbacks(self) -> list[Setback]:
        """The worst losses, or if there were none the steepest falls of the value.

        Each lands on the last decision before the value fell.
        """
        if not self.has_values:
            losses = list(self._losses.items())[:JUMPS]
            return [Setback(max(0, when - BLIND_LEAD), what, when) for when, what in losses]
        # The value also falls when an expected reward is collected. How far depends on how
        # training scaled rewards, so those steps are left out.
        changes = np.where(np.array(self.rewards[:-1]) > 0, 0, np.diff(self.values))
        outlook = np.r_[0, changes.cumsum()]
        ahead = sliding_window_view(np.pad(outlook, (0, FALL_STEPS), "edge"), FALL_STEPS + 1)
        falls = outlook - ahead.min(1)

        def brink(step: int) -> int:
            """The last step from this one on before a fifth of its fall has happened."""
            return step + max(0, int((ahead[step] < outlook[step] - falls[step] / 5).argmax()) - 1)

        found: dict[int, Setback] = {}
        first = 0
        for when, what in self._losses.items():
            first = min(max(first, when - LOOK_BACK), when)
            top = first + int(falls[first : when + 1].argmax())
            found[top], first = Setback(min(brink(top), when), what, when), when + 1
        if not found:
            tops = _apart([top for top in np.argsort(-falls).tolist() if falls[top] > 0])
            found = {top: Setback(brink(top), "Value fell", brink(top) + 1) for top in tops}
        return sorted(found[top] for top in sorted(found, key=lambda top: -falls[top])[:JUMPS])

    def value_line(self) -> list[tuple[float, float]]:
        """Points from 0 to 1 both ways."""
        if not self.has_values:
            return []
        heights = (np.array(self.values) - min(self.values)) / np.ptp(self.values)
        return [(across, heights[rows].mean()) for across, rows in self._columns()]

    def reward_bars(self) -> list[tuple[float, float]]:
        """From 0 to 1 across, and from -1 to 1 up. Gains and losses do not cancel."""
        rewards = np.array(self.rewards)
        bars = [
            (across, total)
            for across, rows in self._columns()
            for total in (rewards[rows].clip(min=0).sum(), rewards[rows].clip(max=0).sum())
            if total
        ]
        largest = max((abs(total) for _, total in bars), default=1)
        return [(across, total / largest) for across, total in bars]

    def _columns(self) -> list[tuple[float, np.ndarray]]:
        count = len(self.values)
        groups = np.array_split(np.arange(count), min(count, POINTS))
        return [(rows.mean() / max(1, count - 1), rows) for rows in groups]


def _apart(ranked: list[int]) -> list[int]:
    """The first few steps that are not close together, in order."""
    picked: list[int] = []
    for step in ranked:
        if all(abs(step - other) >= APART for other in picked):
            picked.append(step)
            if len(picked) == JUMPS:
                break
    return sorted(picked)
