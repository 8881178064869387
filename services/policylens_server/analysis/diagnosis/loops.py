"""Segments that are stuck, going round the same few states."""

import numpy as np

from policylens_server.analysis.arrays import Floats, Mask, Rows, States, state_ids
from policylens_server.analysis.diagnosis.segments import Segments

STUCK_VISITS = 4
STUCK_SHARE = 0.4  # of a segment's steps, that are in states it has been in before


class Loops:
    def __init__(self, segments: Segments, states: States, actions: Rows) -> None:
        """`states` [steps, features] has only the features that the agent acts on."""
        self.segments, good = segments, ~segments.failed[segments.of_step]
        kinds = state_ids(states)
        moves = kinds * (actions.max() + 1) + actions
        # Whether good segments meet each step's state, and whether they take its action there.
        self.familiar, self.usual = np.isin(kinds, kinds[good]), np.isin(moves, moves[good])
        ids = state_ids(np.column_stack([kinds, segments.of_step]).astype(np.float64))
        _, first, state, visits = np.unique(ids, True, True, True)
        self.visits: Rows = visits[state]  # by each step's segment, to its state
        self.first_visit = first[state]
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
        just unfamiliar. But a step that leaves the familiar states, by an action that good segments
        never take there, is to blame for all that follows.
        """
        if not self.stuck.any():
            return oddness
        segment, circling = self.segments.of_step, self.circling
        so_far = np.cumsum(circling)
        before: Mask = so_far == (so_far - circling)[np.arange(len(segment)) - self.segments.ages]
        others = np.maximum(np.bincount(segment, oddness * before)[segment] - 1, 0)
        outside = 0.9 * oddness / (1 + 0.25 * others)
        blame = np.where(circling, 0.75 + 0.25 * self._suspicion(oddness), outside)
        last_familiar = self._latest(np.arange(len(segment)), self.familiar)
        astray = (last_familiar >= 0) & before[last_familiar] & ~self.usual[last_familiar]
        leaves = last_familiar == np.arange(len(segment))
        blame = np.where(astray, np.where(leaves, 1, blame / 2), blame)
        return np.where(self.stuck[segment], blame, oddness)

    def _suspicion(self, oddness: Floats) -> Floats:
        """On a loop that good segments never touch, oddness is a guess. The wrong step is more
        often the one that turns back: that from the last state which the loop reached."""
        segment, circling = self.segments.of_step, self.circling
        touched = np.bincount(segment, circling & self.familiar)[segment] > 0
        turns_back = self.first_visit == self._latest(self.first_visit, circling)
        return np.where(touched, oddness, 0.2 * oddness + 0.8 * turns_back)

    def _latest(self, steps: Rows, among: Mask) -> Rows:
        """For each step, the largest of `steps` [steps] in its segment that are `among`, or -1."""
        starts = np.cumsum(self.segments.lengths) - self.segments.lengths
        return np.maximum.reduceat(np.where(among, steps, -1), starts)[self.segments.of_step]
