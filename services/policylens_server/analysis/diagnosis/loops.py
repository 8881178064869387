"""Segments that are stuck, going round the same few states."""

import numpy as np

from policylens_server.analysis.arrays import Floats, Mask, Rows, States, state_ids
from policylens_server.analysis.diagnosis.segments import Segments

STUCK_VISITS = 4
STUCK_SHARE = 0.4  # of a segment's steps, that are in states it has been in before


class Loops:
    def __init__(self, segments: Segments, states: States) -> None:
        """`states` [steps, features] has only the features that the agent acts on."""
        self.segments = segments
        ids = state_ids(np.column_stack([states, segments.of_step]))
        _, first, state, visits = np.unique(ids, True, True, True)
        self.visits: Rows = visits[state]  # by each step's segment, to its state
        self.last_visit = np.zeros(len(first), np.intp)
        np.maximum.at(self.last_visit, state, np.arange(len(state)))
        self.last_visit = self.last_visit[state]
        starts = np.cumsum(segments.lengths) - segments.lengths
        self.most_visits = np.maximum.reduceat(self.visits, starts)
        repeats = 1 - np.bincount(segments.of_step[first]) / segments.lengths
        self.stuck: Mask = (repeats > STUCK_SHARE) & (self.most_visits >= STUCK_VISITS)
        # If good segments loop too, looping is normal for this task.
        if (
            segments.stretch
            or self.stuck[~segments.failed].mean() > self.stuck[segments.failed].mean() / 2
        ):
            self.stuck[:] = False

    @property
    def is_last_visit(self) -> Mask:
        """The steps after which their segment never comes back to the same state."""
        return self.last_visit == np.arange(len(self.last_visit))

    @property
    def circling(self) -> Mask:
        """The steps of stuck segments that are on the loop itself."""
        segment = self.segments.of_step
        return self.stuck[segment] & (self.visits >= 0.6 * self.most_visits[segment])

    def blame(self, oddness: Floats) -> Floats:
        """Oddness, raised on a loop, since one of a loop's steps must be wrong.

        It is lowered before the loop if many steps there seem odd: those states are more likely
        just unfamiliar.
        """
        segment, circling = self.segments.of_step, self.circling
        so_far = np.cumsum(circling)
        before: Mask = so_far == (so_far - circling)[np.arange(len(segment)) - self.segments.ages]
        others = np.maximum(np.bincount(segment, oddness * before)[segment] - 1, 0)
        outside = 0.9 * oddness / (1 + 0.25 * others)
        return np.where(
            circling, 0.75 + 0.25 * oddness, np.where(self.stuck[segment], outside, oddness)
        )
