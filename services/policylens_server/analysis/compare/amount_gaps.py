"""The states in which two agents give different amounts, from their traces.

The agents visit different states, so their amounts cannot simply be averaged. This is Nie and
Wager's R-learner: a forest predicts each step's amounts, and whose step it is, from the state. What
is left of the amounts, against what is left of the agent, estimates their gap in like states. A
tree of those estimates is grown on half of the episodes, and its leaves are tested on the rest.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens.v1.summary_pb2 import ComparedRegion as Region
from policylens_server.analysis.amounts import amounts_of, spreads
from policylens_server.analysis.arrays import Floats, Mask, Rows, subsample
from policylens_server.analysis.caps.fitting import Sample, make_sample
from policylens_server.analysis.compare.like_states import MOST_STEPS, blocks_of, held_out
from policylens_server.analysis.compare.tolerance import TOLERANCE, part_gaps, tolerance_note
from policylens_server.analysis.labels import Labeller
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Among, Below, leaves_of, paths, size
from policylens_server.traces.trace import Trace

MOST_FEATURES = 64  # past this, the forest reads only those that bear most on the amounts
FALSE_ALARMS = 0.02  # the chance of any, over all the leaves and parts that are tested
LEAST_OVERLAP = 0.1  # of the overlap of two agents that visit the same states
GOOD_ENOUGH = 0.85  # of the best tree's score, for a smaller tree to be preferred


class _Test(NamedTuple):
    parts: Mask  # a region differs only if one of these does
    level: float  # the largest p-value that counts


def compare_amounts(
    first: Trace, second: Trace, groups: Sequence[Group], avoided: set[int], regions: int
) -> pb.Comparison:
    """Only the regions, the difference and notes."""
    steps = _Residuals(first, second, avoided)
    estimates = replace(steps.trace, continuous_actions=steps.products)
    sample = make_sample(estimates, np.flatnonzero(~steps.tested), groups, avoided)
    parts = _likeliest_parts(sample)
    targets = replace(sample.targets, amounts=sample.targets.amounts[:, parts])
    trees = replace(sample, targets=targets).grow(pb.SUMMARY_METHOD_POLICY_TREE, regions, regions)
    tests = len({path for tree in trees for path in paths(tree)}) * int(parts.sum())
    test = _Test(parts, FALSE_ALARMS / tests)

    def score(leaves: Rows) -> float:
        members = (leaves == leaf for leaf in np.unique(leaves))
        return sum(steps.weight(rows) * (steps.gaps(rows, test) ** 2).sum() for rows in members)

    scores = [score(leaves_of(tree, steps.trace.states)) for tree in trees]
    tree = next(t for t, s in zip(trees, scores, strict=True) if s >= GOOD_ENOUGH * max(scores))
    leaves = leaves_of(tree, steps.trace.states)
    labels = Labeller(first.features, steps.trace.states, groups).labels(tree)
    comparison = pb.Comparison(notes=[tolerance_note(first, steps.spreads)])
    for leaf, label in enumerate(labels):
        comparison.regions.append(steps.region(leaves == leaf, test))
        comparison.regions[-1].label, comparison.regions[-1].rule = str(label), label.rule
    for trace, side in ((first, "first"), (second, "second")):
        counts = np.bincount(leaves_of(tree, trace.states), minlength=size(tree)).tolist()
        for region, count in zip(comparison.regions, counts, strict=True):
            visits = getattr(region, side)
            visits.step_count, visits.share = count, count / len(trace.actions)
    verdicts = np.array([region.verdict for region in comparison.regions])[leaves]
    if (shared := verdicts != Region.VERDICT_UNSHARED).any():
        comparison.difference = np.mean(verdicts[shared] == Region.VERDICT_DIFFERENT)
    return comparison


def _likeliest_parts(sample: Sample) -> Mask:
    """Those in which one cut finds the widest gaps. The others' noise would mislead the tree."""
    estimates, steps = sample.targets.amounts, len(sample.states)
    weights = np.vstack([np.ones(steps), (estimates / spreads(estimates)).T])
    counts, *sums = sample.binned.sums(np.arange(steps), weights)
    rest = weights[1:].sum(axis=1, keepdims=True) - sums
    least = 0.02 * steps  # so that a few outliers gain little
    gains = (np.square(sums) / (counts + least) + rest**2 / (steps - counts + least)).max(axis=1)
    return gains >= gains.max() / 2


class _Residuals:
    """Some steps of both agents, less what their states predict. Amounts are in spreads."""

    def __init__(self, first: Trace, second: Trace, avoided: set[int]) -> None:
        pairs = [(t, subsample(np.arange(len(t.actions)), MOST_STEPS)) for t in (first, second)]
        states = np.asfortranarray(np.vstack([trace.states[rows] for trace, rows in pairs]))
        self.amounts = np.vstack([amounts_of(trace)[rows] for trace, rows in pairs])
        self.spreads = spreads(self.amounts)
        self.is_second = np.arange(len(states)) >= len(pairs[0][1])
        blocks = np.concatenate([blocks_of(trace)[rows] for trace, rows in pairs])
        self.tested, self.blocks = blocks % 2 == 1, 2 * blocks + self.is_second
        actions, endings = np.zeros(len(states), np.intp), np.empty(0, np.int8)
        self.trace = Trace(first.features, states, (), actions, endings)
        scaled = (self.amounts - self.amounts.mean(axis=0)) / self.spreads
        usual, self.propensity = self._predict(scaled, avoided)
        self.agent_left = self.is_second - self.propensity
        self.products = (scaled - usual) * self.agent_left[:, None]

    def _predict(self, amounts: Floats, avoided: set[int]) -> tuple[Floats, Floats]:
        columns = [i for i in range(len(self.trace.features)) if i not in avoided]
        if len(columns) > MOST_FEATURES:
            whole = replace(self.trace, continuous_actions=amounts)
            asked = make_sample(whole, np.arange(len(amounts)), (), avoided).binned.questions
            columns = sorted({q.feature for q in asked if isinstance(q, Below | Among)})
        states = self.trace.states[:, columns or [0]]
        return held_out(states, amounts, self.is_second, self.tested)

    def weight(self, rows: Mask) -> float:
        """How much the tested steps among `rows` can tell: little, where only one agent goes."""
        return float((self.agent_left[rows & self.tested] ** 2).sum())

    def gaps(self, rows: Mask, test: _Test) -> Floats:
        """For each part, the second's amount less the first's; 0 unless it is beyond doubt."""
        from scipy import stats  # slow to load

        tested = rows & self.tested
        # The steps of an episode are not independent, so errors are clustered by block.
        weights = np.bincount(self.blocks[tested], self.agent_left[tested] ** 2)
        if not self._overlaps(rows) or np.count_nonzero(weights) < 2:
            return np.zeros(len(self.spreads))
        sums = np.array([np.bincount(self.blocks[tested], p) for p in self.products[tested].T])
        gaps = sums.sum(axis=1) / weights.sum()
        errors = np.linalg.norm(sums - np.outer(gaps, weights), axis=1) / weights.sum()
        freedom = weights.sum() ** 2 / (weights**2).sum() - 1  # fewer, if a few blocks weigh most
        sure = np.abs(gaps) > errors * stats.t.isf(test.level / 2, max(freedom, 0.1))
        first, second = self._means(rows)
        shown = (second - first) / self.spreads * np.sign(gaps)  # what the report will say
        differs = sure & (np.minimum(np.abs(gaps), shown) > TOLERANCE)
        return gaps * differs * differs[test.parts].any()

    def region(self, rows: Mask, test: _Test) -> Region:
        """Without its label or counts."""
        if not self._overlaps(rows):
            return Region(verdict=Region.VERDICT_UNSHARED)
        first, second = self._means(rows)
        gaps = np.abs(second - first)
        region = Region(gaps=part_gaps(gaps * (self.gaps(rows, test) != 0), self.spreads))
        region.first.amounts.extend(first.tolist())
        region.second.amounts.extend(second.tolist())
        if region.gaps:
            region.verdict = Region.VERDICT_DIFFERENT
        elif (gaps / self.spreads).max() > 2 * TOLERANCE:  # unproved, but too wide to call alike
            region.verdict = Region.VERDICT_UNSHARED
        else:
            region.verdict = Region.VERDICT_ALIKE
        return region

    def _overlap_weights(self, rows: Mask) -> Floats:
        """[agents, steps]: a step counts as much as its state is like the other agent's."""
        return np.abs(self.agent_left) * (rows & np.array([~self.is_second, self.is_second]))

    def _overlaps(self, rows: Mask) -> bool:
        share = self.is_second.mean()
        full = rows.sum() * share * (1 - share)
        return bool(self._overlap_weights(rows).sum(axis=1).min() > LEAST_OVERLAP * full)

    def _means(self, rows: Mask) -> Floats:
        """[agents, parts], in the parts' own units."""
        weights = self._overlap_weights(rows)
        return weights @ self.amounts / weights.sum(axis=1, keepdims=True)
