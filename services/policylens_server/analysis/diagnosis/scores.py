"""Scores a rule: how well it separates failures, how early, and how oddly the agent acts in it.

Only a segment's first step in a rule counts, so an agent that is stuck counts once.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.arrays import Floats, Rows, firsts
from policylens_server.analysis.diagnosis.rules import Rule, RuleSpace
from policylens_server.analysis.diagnosis.significance import Chance, separation

# A rule that names the action can pick out odd steps anywhere, so its oddness counts for less.
NAMED_ACTION = 0.8


@dataclass(frozen=True)
class RuleStats:
    """Of one rule, or of several side by side."""

    separation: Floats  # the evidence that it separates failed segments from good ones
    price: Floats
    lead: Floats  # the time left to failure, as a share of a failed segment
    oddness: Floats
    brevity: float  # from 1 down, as the rule takes more words


@dataclass(frozen=True)
class Objective:
    """What a search values, besides separating failed segments from good ones."""

    early: float  # the power of the lead
    odd: float  # the weight of odd actions

    def score(self, stats: RuleStats) -> Floats:
        # A smooth form of the separation less the price, which never falls below 0.
        evidence = stats.separation**2 / (stats.separation + stats.price + 1)
        return evidence * stats.brevity * stats.lead**self.early * (1 + self.odd * stats.oddness**2)


CAUSES, SIGNS, SYMPTOMS = Objective(0.3, 5), Objective(0.4, 0), Objective(0, 0)


class Scorer:
    """Measures rules on a sample of the segments. Its steps are numbered through the sample."""

    def __init__(self, space: RuleSpace, chance: Chance, blame: Floats, weights: Floats) -> None:
        """`weights` [segments] say how many each stands for, and are 0 outside the sample."""
        segments = chance.segments
        steps = np.flatnonzero(weights[segments.of_step])
        self.space, self.segment, self.blame = space, segments.of_step[steps], blame[steps]
        self.bins = [axis.bins[segments.rows[steps]] for axis in space.axes]
        self.everywhere = np.arange(len(steps))
        self.failures = float(weights[segments.failed].sum())
        weight = weights[self.segment]
        failed = weight * segments.failed[self.segment]
        usual_length = np.average(np.log(segments.lengths), weights=weights * segments.failed)
        log_leads = np.log1p(segments.leads[steps]) - usual_length
        # What a segment adds to a rule's sums if it enters at each step. The last row is for never.
        self.terms = np.zeros((len(steps) + 1, 5), np.float32)
        terms = weight, failed, weight * chance.risk[steps], failed * log_leads, failed * self.blame
        self.terms[:-1] = np.column_stack(terms)

    def inside(self, rule: Rule, steps: Rows | None = None) -> Rows:
        """Those of `steps` that the rule is true of."""
        steps = self.everywhere if steps is None else steps
        for axis, low, high in rule:
            bins = self.bins[axis][steps]
            steps = steps[(low <= bins) & (bins <= high)]
        return steps

    def entries(self, rule: Rule) -> Rows:
        return firsts(self.inside(rule), self.segment)

    def stats(self, rule: Rule, entries: Rows | None = None) -> RuleStats:
        sums = self.terms[self.entries(rule) if entries is None else entries].sum(0, np.float64)
        return self.stats_of(sums, np.array(self.space.price(rule)), [s.axis for s in rule])

    def stats_of(self, sums: Floats, price: Floats, axes: Collection[int]) -> RuleStats:
        count, failed, expected, log_leads, blame = sums
        evidence = separation(count, failed, expected, self.failures)
        failed = np.maximum(failed, 1)
        oddness = blame / failed * (NAMED_ACTION if self.space.action in axes else 1)
        lead = np.exp(np.minimum(log_leads / failed, 0))
        return RuleStats(evidence, price, lead, oddness, self.space.brevity(axes))
