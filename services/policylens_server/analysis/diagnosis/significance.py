"""How many failures chance would give a situation, and the evidence that it has more.

Evidence is a log likelihood ratio, in nats: chance gives `x` or more about once in `exp(x)` tries.
"""

import numpy as np

from policylens_server.analysis.binning import Floats
from policylens_server.analysis.diagnosis.segments import Spells
from policylens_server.analysis.tree import Rows

FAR_MORE = 1.5  # the odds of failure must beat chance by this factor, not merely beat it
FAILURES_PER_RATE = 8
TINY = 1e-9


class Chance:
    """Chance may mark an episode as a whole, or it may strike at any step and end it there."""

    def __init__(self, spells: Spells) -> None:
        self.spells, self.failures = spells, int(spells.failed.sum())
        lengths, failed = spells.lengths, spells.failed
        if spells.stretch:
            self.risk = np.full(len(spells.ages), failed.mean())
            self.marks, self.strikes = True, False
            return
        reached = _reached(lengths, lengths.max())
        # For each step, the share of the spells that got as far which went on to fail.
        self.risk = (_reached(lengths[failed], lengths.max()) / reached)[spells.ages]
        # And the failures that would strike from that step to the end of its spell.
        running = np.cumsum(np.r_[0, _hazards(lengths[failed] - 1, reached)])
        self.exposure = running[lengths[spells.of_step]] - running[spells.ages]
        # Blind marks would not make failed spells shorter, nor blind strikes make them longer.
        longer = _rank_score(lengths[failed], lengths[~failed])
        self.marks, self.strikes = longer > -2.5, longer < 2.5

    def evidence(self, entries: Rows) -> float:
        """That spells fail far more often after these steps than either kind of chance allows."""
        count = np.array(len(entries), np.float64)
        failed = np.array(self.spells.failed[self.spells.of_step[entries]].sum(), np.float64)
        found = []
        if self.marks:
            expected = self.risk[entries].sum()
            least = _raised(expected, count)
            expected = min(least, _raised(expected, self.failures))
            found.append(separation(count, failed, expected, self.failures) * (failed > least))
        if self.strikes:
            expected = _raised(self.exposure[entries].sum(), self.failures)
            found.append(_divergence(failed, expected, self.failures) * (failed > expected))
        return float(min(found))


def separation(count: Floats, failed: Floats, expected: Floats, failures: float) -> Floats:
    """The evidence in `failed` of `count` spells failing, and in the rest of `failures` being few.

    It is 0 unless more failed than were `expected` to.
    """
    rest, expected_rest = failures - failed, failures - expected
    outside = _term(rest, expected_rest) - rest + expected_rest
    result: Floats = (_divergence(failed, expected, count) + outside) * (failed > expected)
    return result


def _term(observed: Floats, expected: Floats) -> Floats:
    return observed * np.log(np.maximum(observed, TINY) / np.maximum(expected, TINY))


def _divergence(observed: Floats, expected: Floats, total: Floats | float) -> Floats:
    return _term(observed, expected) + _term(total - observed, total - expected)


def _raised(expected: Floats, total: Floats | float) -> Floats:
    """Of `total`, how many there would be at FAR_MORE times the odds."""
    return total * FAR_MORE * expected / np.maximum(total + (FAR_MORE - 1) * expected, TINY)


def _reached(lengths: Rows, longest: int) -> Rows:
    """For each age, how many of the spells have a step of that age."""
    return np.cumsum(np.bincount(lengths - 1, minlength=longest)[::-1])[::-1]


def _hazards(ages: Rows, reached: Rows) -> Floats:
    """The chance of failing at each age. Each few failures are spread over the ages they span."""
    hazards = np.zeros(len(reached))
    for group in np.array_split(np.sort(ages), max(1, len(ages) // FAILURES_PER_RATE)):
        span = slice(group[0], group[-1] + 1)
        hazards[span] += len(group) / reached[span].sum()
    return hazards


def _rank_score(first: Rows, second: Rows) -> float:
    """Mann and Whitney's z, which is positive if the first are larger."""
    _, which, ties = np.unique(np.r_[first, second], return_inverse=True, return_counts=True)
    ranks = (np.cumsum(ties) - ties / 2)[which]
    spread = ranks.std() * np.sqrt(len(second) / len(first) / len(ranks))
    return float((ranks[: len(first)].mean() - ranks.mean()) / max(spread, TINY))
