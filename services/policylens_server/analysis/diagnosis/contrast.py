"""What good spells did where failed ones met a finding, or as near there as they came."""

from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.diagnosis.candidates import Inquiry, Suspect
from policylens_server.analysis.diagnosis.usual_actions import squared_distances
from policylens_server.analysis.tree import Rows

MOMENTS, NEIGHBOURS, GOOD_STEPS = 100, 5, 30_000


@dataclass(frozen=True)
class Contrast:
    rows: Rows  # [moments] of failed spells
    good_rows: Rows  # [moments, neighbours], nearest first
    same_states: bool  # else the good steps lie outside the finding


def contrast(inquiry: Inquiry, suspect: Suspect) -> Contrast:
    spells, language, rng = inquiry.spells, inquiry.language, np.random.default_rng(0)
    rows = spells.rows[rng.permutation(suspect.failing)[:MOMENTS]]
    states_only = frozenset(span for span in suspect.rule if span.axis != language.action)
    good = inquiry.good_rows
    inside = language.holds(states_only, good)
    # Good spells may have met the finding and been lucky. Then it is the states around it that
    # show what the agent should have done.
    same_states = bool(
        inside.all()
        or (inside.sum() >= NEIGHBOURS and language.holds(suspect.rule, good[inside]).mean() < 0.25)
    )
    good = rng.permutation(good[inside == same_states])[:GOOD_STEPS]
    places = inquiry.habits.places
    distances = squared_distances(places(rows), places(good))
    count = min(NEIGHBOURS, len(good))
    near = np.argpartition(distances, count - 1)[:, :count]
    near = np.take_along_axis(near, np.take_along_axis(distances, near, 1).argsort(), 1)
    return Contrast(rows, good[near], same_states)
