"""How many failures chance would give a situation, and the evidence that it has more.

Evidence is a log likelihood ratio, in nats: chance gives `x` or more about once in `exp(x)` tries.
"""

import numpy as np
from scipy.special import kl_div, rel_entr

from policylens_server.analysis.arrays import Floats, Rows
from policylens_server.analysis.diagnosis.segments import Segments

FAR_MORE = 1.5  # the odds of failure must beat chance by this factor, not merely beat it
FAILURES_PER_RATE = 8
TINY = 1e-9


class Chance:
    """Two null models: failures fall at random on whole episodes, or at random on single steps."""

    def __init__(self, segments: Segments) -> None:
        self.segments, self.failures = segments, int(segments.failed.sum())
        lengths, failed = segments.lengths, segments.failed
        if segments.stretch:
            self.risk = np.full(len(segments.ages), failed.mean())
            self.per_episode, self.per_step = True, False
            return
        reached = _reached(lengths, lengths.max())
        # For each step, the share of the segments that got as far which went on to fail.
        self.risk = (_reached(lengths[failed], lengths.max()) / reached)[segments.ages]
        # And the failures expected per step, summed from that step to the end of its segment.
        running = np.cumsum(np.r_[0, _hazards(lengths[failed] - 1, reached)])
        self.exposure = running[lengths[segments.of_step]] - running[segments.ages]
        # Chance per episode would not make failed segments shorter, nor chance per step longer.
        longer = _rank_score(lengths[failed], lengths[~failed])
        self.per_episode, self.per_step = longer > -2.5, longer < 2.5

    def evidence(self, entries: Rows) -> float:
        """That segments fail far more often after these steps than either kind of chance allows."""
        count = np.array(len(entries), np.float64)
        failed = np.array(self.segments.failed[self.segments.of_step[entries]].sum(), np.float64)
        found = []
        if self.per_episode:
            expected = self.risk[entries].sum()
            least = _raised(expected, count)
            expected = min(least, _raised(expected, self.failures))
            found.append(separation(count, failed, expected, self.failures) * (failed > least))
        if self.per_step:
            expected = _raised(self.exposure[entries].sum(), self.failures)
            found.append(_divergence(failed, expected, self.failures) * (failed > expected))
        return float(min(found))

    def evidence_soon_after(self, entries: Rows) -> float:
        """That failures come soon after these steps, beside segments that got as far without.

        A rare event and a failure may each be in many segments, and still seldom be this close.
        """
        segments = self.segments
        segment = segments.of_step[entries]
        leads = segments.leads[entries[segments.failed[segment]]]
        if not len(leads):
            return 0
        soon, ages = np.quantile(leads, 0.9, method="higher"), segments.ages[entries]
        # For each age, how many segments are still going, soon after their entry.
        longest = segments.lengths.max()
        over = np.minimum(ages + soon + 1, segments.lengths[segment])
        changes = np.bincount(ages, minlength=longest + 1) - np.bincount(
            over, minlength=longest + 1
        )
        shares = np.cumsum(changes)[:-1] / _reached(segments.lengths, longest)
        expected = shares[segments.lengths[segments.failed] - 1].sum()
        observed = np.sum(leads <= soon, dtype=np.float64)
        far_more = observed > _raised(expected, self.failures)
        return float(_divergence(observed, expected, self.failures) * far_more)


def separation(count: Floats, failed: Floats, expected: Floats, failures: float) -> Floats:
    """The evidence in `failed` of `count` segments failing, and in few `failures` being left.

    It is 0 unless more failed than were `expected` to.
    """
    outside = kl_div(np.maximum(failures - failed, 0), np.maximum(failures - expected, TINY))
    return (_divergence(failed, expected, count) + outside) * (failed > expected)


def _divergence(observed: Floats | float, expected: Floats, total: Floats | float) -> Floats:
    """The log likelihood ratio of a binomial count."""
    rest = rel_entr(np.maximum(total - observed, 0), np.maximum(total - expected, TINY))
    return rel_entr(observed, np.maximum(expected, TINY)) + rest


def _raised(expected: Floats, total: Floats | float) -> Floats:
    """Of `total`, how many there would be at FAR_MORE times the odds."""
    return total * FAR_MORE * expected / np.maximum(total + (FAR_MORE - 1) * expected, TINY)


def _reached(lengths: Rows, longest: int) -> Rows:
    """For each age, how many of the segments have a step of that age."""
    return np.cumsum(np.bincount(lengths - 1, minlength=longest)[::-1])[::-1]


def _hazards(ages: Rows, reached: Rows) -> Floats:
    """The chance of failing at each age. Failures are smoothed over ages, a few at a time."""
    hazards = np.zeros(len(reached))
    for group in np.array_split(np.sort(ages), max(1, len(ages) // FAILURES_PER_RATE)):
        span = slice(group[0], group[-1] + 1)
        hazards[span] += len(group) / reached[span].sum()
    return hazards


def _rank_score(first: Rows, second: Rows) -> float:
    """Mann and Whitney's z, which is positive if the first are larger.

    SciPy has this test, but loading `scipy.stats` would add 1.2 s to a command that takes 3 s.
    """
    _, which, ties = np.unique(np.r_[first, second], return_inverse=True, return_counts=True)
    ranks = (np.cumsum(ties) - ties / 2)[which]
    spread = ranks.std() * np.sqrt(len(second) / len(first) / len(ranks))
    return float((ranks[: len(first)].mean() - ranks.mean()) / max(spread, TINY))
