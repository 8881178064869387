"""What good segments did where failed ones met a finding, or in the nearest states."""

from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.arrays import Rows
from policylens_server.analysis.diagnosis.candidates import Candidate, CandidateFinder
from policylens_server.analysis.diagnosis.usual_actions import squared_distances

MOMENTS, NEIGHBOURS, GOOD_STEPS = 100, 5, 30_000


@dataclass(frozen=True)
class Contrast:
    rows: Rows  # [moments] of failed segments
    good_rows: Rows  # [moments, neighbours], nearest first
    same_states: bool  # else the good steps lie outside the finding

    @property
    def where(self) -> str:
        return "the same situation" if self.same_states else "the nearest states outside it"


def contrast(finder: CandidateFinder, candidate: Candidate) -> Contrast:
    segments, space, rng = finder.segments, finder.space, np.random.default_rng(0)
    rows = segments.rows[rng.permutation(candidate.failing)[:MOMENTS]]
    states_only = space.without_action(candidate.rule)
    good = finder.good_rows
    inside = space.holds(states_only, good)
    # Good segments may have met the finding and been lucky. Then it is the states around it that
    # show what the agent should have done.
    same_states = bool(
        inside.all()
        or (inside.sum() >= NEIGHBOURS and space.holds(candidate.rule, good[inside]).mean() < 0.25)
    )
    good = rng.permutation(good[inside == same_states])[:GOOD_STEPS]
    embed = finder.usual.embed
    distances = squared_distances(embed(rows), embed(good))
    count = min(NEIGHBOURS, len(good))
    near = np.argpartition(distances, count - 1)[:, :count]
    near = np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(), 1)
    return Contrast(rows, good[near], same_states)
