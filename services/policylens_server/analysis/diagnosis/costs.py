"""What a finding costs, in the reward's units."""

import numpy as np

from policylens_server.analysis.arrays import Floats, Rows
from policylens_server.analysis.diagnosis.segments import Segments
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.failures import Expected


def earnings(episodes: Episodes, segments: Segments, expected: Expected | None) -> Floats | None:
    """What each segment earned: a stretch its rewards, an episode its return above the expected."""
    if (rewards := episodes.trace.rewards) is None:
        return None
    if segments.stretch:
        return np.add.reduceat(rewards, segments.first_rows)
    surplus = episodes.totals(rewards) - (expected.returns if expected else 0)
    return surplus[episodes.of_row[segments.first_rows]]


def cost_of(entries: Rows, segments: Segments, earned: Floats) -> float | None:
    """How much less a segment earns if it meets a finding, than one that got as far and did not."""
    met = segments.of_step[entries]
    others = np.setdiff1d(np.arange(len(earned)), met)
    if not len(others):
        return None
    others = others[np.argsort(-segments.lengths[others], kind="stable")]
    means = np.cumsum(earned[others]) / np.arange(1, len(others) + 1)
    as_far = np.searchsorted(-segments.lengths[others], -segments.ages[entries])
    return float(np.mean(means[as_far - 1] - earned[met]))  # if none got as far, they all count
