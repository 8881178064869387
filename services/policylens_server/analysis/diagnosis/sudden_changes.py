"""Features that jump in one step before a failure, as a velocity does when a robot is shoved.

No bound on a feature's value describes a jump, which may go either way from anywhere.
"""

from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.arrays import Floats, firsts, is_whole, subsample
from policylens_server.analysis.diagnosis.segments import Segments
from policylens_server.traces.trace import Ending, Trace

USUAL = 0.97  # the quantile of a feature's changes, in good segments, that counts as its usual one
JUMP = 5  # times the usual change
OFTEN = 0.2  # of the first jumps of failed segments, that a feature must take part in
ALIKE = 4  # features share a bound only if their usual changes are within this factor
MOST_FEATURES = 3
STEPS = 50_000


@dataclass(frozen=True)
class SuddenChange:
    features: tuple[int, ...]
    sizes: Floats  # [rows], the most that one of them has changed since the step before
    least: float  # the smallest size that is a jump


def sudden_change(trace: Trace, segments: Segments) -> SuddenChange | None:
    """The features that jump first in most failed segments, if there are any."""
    follows = np.r_[False, trace.endings[:-1] == Ending.CONTINUES]
    failed = segments.failed[segments.of_step]
    good_rows = subsample(segments.rows[~failed & follows[segments.rows]], STEPS)
    if segments.stretch or not len(good_rows):  # a game's objects jump whenever a round starts
        return None

    def changes(feature: int) -> Floats:
        return np.abs(np.diff(trace.states[:, feature], prepend=0)) * follows

    usual, jumps = {}, {}
    for index, values in enumerate(trace.states.T):
        if not is_whole(values[good_rows]):
            sizes = changes(index)
            usual[index] = float(np.quantile(sizes[good_rows], USUAL))
            steps = np.flatnonzero(failed & (sizes[segments.rows] > JUMP * usual[index]))
            if usual[index] and len(steps):
                jumps[index] = steps
    if not jumps:
        return None
    first = firsts(np.unique(np.concatenate(list(jumps.values()))), segments.of_step)
    if len(first) < segments.failed.sum() / 2:
        return None
    shares = {index: np.isin(first, steps).mean() for index, steps in jumps.items()}
    ranked = sorted(shares, key=lambda index: -shares[index])
    alike = [i for i in ranked if 1 / ALIKE < usual[i] / usual[ranked[0]] < ALIKE]
    features = sorted(i for i in alike[:MOST_FEATURES] if i == ranked[0] or shares[i] >= OFTEN)
    sizes = np.max([changes(index) for index in features], axis=0)
    return SuddenChange(tuple(features), sizes, JUMP * usual[ranked[0]])
