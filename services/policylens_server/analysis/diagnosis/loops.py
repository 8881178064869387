"""Spells that are stuck, going round the same few states."""

import numpy as np

from policylens_server.analysis.binning import Floats
from policylens_server.analysis.diagnosis.segments import Spells
from policylens_server.analysis.expressions import Mask, States
from policylens_server.analysis.tree import Rows

STUCK_VISITS = 4
STUCK_SHARE = 0.4  # of a spell's steps, that are in states it has been in before


class Loops:
    def __init__(self, spells: Spells, states: States) -> None:
        """`states` [steps, features] has only the features that the agent heeds."""
        self.spells = spells
        mixing = np.random.default_rng(0).integers(2**63, size=states.shape[1] + 1, dtype=np.uint64)
        bits = np.column_stack([states + 0.0, spells.of_step]).view(np.uint64)
        hashes = ((bits ^ bits >> 32) * (mixing | 1)).sum(1)
        _, first, state, visits = np.unique(hashes, True, True, True)
        self.visits: Rows = visits[state]  # by each step's spell, to its state
        self.last_visit = np.zeros(len(first), np.intp)
        np.maximum.at(self.last_visit, state, np.arange(len(state)))
        self.last_visit = self.last_visit[state]
        starts = np.cumsum(spells.lengths) - spells.lengths
        self.most_visits = np.maximum.reduceat(self.visits, starts)
        repeats = 1 - np.bincount(spells.of_step[first]) / spells.lengths
        self.stuck: Mask = (repeats > STUCK_SHARE) & (self.most_visits >= STUCK_VISITS)
        # Where good spells go round too, that is only how the task or its features are.
        if (
            spells.stretch
            or self.stuck[~spells.failed].mean() > self.stuck[spells.failed].mean() / 2
        ):
            self.stuck[:] = False

    @property
    def leaves(self) -> Mask:
        """The steps after which their spell never comes back to the same state."""
        result: Mask = self.last_visit == np.arange(len(self.last_visit))
        return result

    @property
    def circling(self) -> Mask:
        """The steps of stuck spells that are on the loop itself."""
        spell = self.spells.of_step
        result: Mask = self.stuck[spell] & (self.visits >= 0.6 * self.most_visits[spell])
        return result

    def blame(self, oddness: Floats) -> Floats:
        """Oddness, weighed with the knowledge that some step of a loop must be wrong.

        On the way to a loop, the more steps seem odd, the likelier it is that the states are
        merely unfamiliar.
        """
        spell, circling = self.spells.of_step, self.circling
        so_far = np.cumsum(circling)
        before: Mask = so_far == (so_far - circling)[np.arange(len(spell)) - self.spells.ages]
        others = np.maximum(np.bincount(spell, oddness * before)[spell] - 1, 0)
        outside = 0.9 * oddness / (1 + 0.25 * others)
        return np.where(
            circling, 0.75 + 0.25 * oddness, np.where(self.stuck[spell], outside, oddness)
        )
