"""From steps to trees of every size, by either method."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.amounts import amounts_of
from policylens_server.analysis.arrays import Floats, Mask, Rows, States, subsample
from policylens_server.analysis.binning import BinnedSteps, bin_steps
from policylens_server.analysis.caps.cltree import grow_cltrees
from policylens_server.analysis.caps.subset import subset
from policylens_server.analysis.policy_tree import Targets, best_gains, grow_policy_trees
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Tree
from policylens_server.traces.trace import Trace

Method: TypeAlias = pb.SummaryMethod.ValueType

MOST_STEPS = 20_000  # more steps would not move the cuts of so small a tree
MOST_COLUMNS = 24
MOST_ACTIONS = 18
SMALLEST_NODE = 0.005  # of the steps
FEWEST_STEPS = 3


@dataclass(frozen=True)
class Sample:
    """The steps that a tree is grown on."""

    states: States
    actions: Rows
    targets: Targets
    binned: BinnedSteps

    def grow(self, method: Method, max_nodes: int, max_height: int) -> list[Tree]:
        """A tree of each size from one leaf up, for as long as there is something to cut."""
        steps = len(self.states) if self.targets.real is None else int(self.targets.real.sum())
        limits = max(FEWEST_STEPS, round(SMALLEST_NODE * steps)), max_nodes, max_height
        if method == pb.SUMMARY_METHOD_CLTREE:
            return grow_cltrees(self.binned, self.states, *limits)
        return grow_policy_trees(self.binned, self.targets, *limits)


def make_sample(
    trace: Trace,
    rows: Rows,
    groups: Sequence[Group],
    avoided: Collection[int] = (),
    real: Mask | None = None,
) -> Sample:
    """Only predicates may cut the features `avoided`. `real` marks the rows not made up."""
    rows = subsample(rows, MOST_STEPS)
    states, actions = subset(trace.states, rows), trace.actions[rows]
    values = np.zeros(len(rows)) if trace.values is None else trace.values[rows]
    real = None if real is None else real[rows]
    targets = Targets(_policy(trace, rows), values, amounts_of(trace)[rows], real)
    predicates = [predicate for group in groups for predicate in group.predicates]
    binned = bin_steps(trace.features, states, actions, predicates, avoided)
    if len(binned.bins) > MOST_COLUMNS:
        few = subsample(np.arange(len(rows)), MOST_STEPS // 10)
        gains = best_gains(binned.take(few), targets.take(few), routes=6)
        binned = binned.keep(np.sort(np.argsort(-gains, kind="stable")[:MOST_COLUMNS]))
    return Sample(states, actions, targets, binned)


def _policy(trace: Trace, rows: Rows) -> Floats:
    """One-hot actions or, if they were sampled, their probabilities, which have no noise."""
    if trace.continuous_actions is not None:  # the tree fits the amounts, and not their ranges
        return np.ones((len(rows), 1))
    actions = trace.actions[rows]
    common = np.argsort(-np.bincount(actions), kind="stable")[:MOST_ACTIONS]
    if trace.probabilities is not None:
        chances = trace.probabilities[rows]
        given = chances[np.arange(len(rows)), actions].mean()
        expected = (chances**2).sum(axis=1).mean()  # if the actions were sampled
        if abs(given - expected) < 0.03:
            return chances[:, common]
    return (actions[:, None] == common).astype(np.float64)
