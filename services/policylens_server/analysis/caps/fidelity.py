"""How often a graph guesses the agent's action, on steps that it was not made from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.arrays import Floats, Mask, Rows, States, tally
from policylens_server.analysis.caps.fitting import amounts_of
from policylens_server.analysis.caps.subset import subset
from policylens_server.analysis.labels import Labeller
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Tree, leaves_of, size
from policylens_server.traces.trace import Feature, Trace


class Steps(NamedTuple):
    states: States
    actions: Rows
    amounts: Floats


def steps_of(trace: Trace, rows: Rows | slice = slice(None)) -> Steps:
    return Steps(subset(trace.states, rows), trace.actions[rows], amounts_of(trace)[rows])


@dataclass(frozen=True)
class Trial:
    """A tree of each size, the steps that give each leaf its action, and the steps to test on."""

    trees: list[Tree]
    train: Steps
    test: Steps

    def tree(self, nodes: int) -> Tree:
        return self.trees[:nodes][-1]

    def guesses(self, tree: Tree) -> Rows:
        leaves, actions = leaves_of(tree, self.train.states), self.train.actions
        return tally(leaves, actions, size(tree), int(actions.max()) + 1).argmax(axis=1)

    def hits(self, nodes: int) -> Mask:
        tree = self.tree(nodes)
        return self.guesses(tree)[leaves_of(tree, self.test.states)] == self.test.actions

    def hits_by_label(
        self, nodes: int, features: Sequence[Feature], groups: Sequence[Group]
    ) -> Mask:
        """As `hits`, for a reader who picks the longest of the labels that fit."""
        tree, found = self.tree(nodes), np.full(len(self.test.actions), -1)
        labels = Labeller(features, self.train.states, groups).labels(tree)
        for leaf in sorted(range(len(labels)), key=lambda leaf: len(str(labels[leaf]))):
            found[labels[leaf](self.test.states)] = leaf
        return (found >= 0) & (self.guesses(tree)[found] == self.test.actions)

    def misses(self, nodes: int) -> Floats:
        """[steps, parts]: how far each amount is from the median of its node."""
        tree = self.tree(nodes)
        leaves = leaves_of(tree, self.train.states)
        medians = [np.median(self.train.amounts[leaves == n], axis=0) for n in range(size(tree))]
        return np.abs(np.array(medians)[leaves_of(tree, self.test.states)] - self.test.amounts)


def graph_fidelity(trials: Sequence[Trial], nodes: int) -> float:
    return float(np.concatenate([trial.hits(nodes) for trial in trials]).mean())


def fidelity_of(trials: Sequence[Trial], nodes: int, tested: Trace) -> pb.Fidelity:
    fidelity = pb.Fidelity(
        graph=graph_fidelity(trials, nodes),
        commonest_action=graph_fidelity(trials, 1),
        step_count=len(tested.actions),
    )
    if ranges := tested.action_ranges:
        names = [name for name, cuts in zip(ranges.names, ranges.cuts, strict=True) if cuts]
        errors = (np.vstack([t.misses(size) for t in trials]).mean(axis=0) for size in (nodes, 1))
        for name, graph, median in zip(names, *errors, strict=True):
            fidelity.amount_errors.add(name=name, graph=graph, median=median)
    return fidelity


def beats_guessing(fidelity: pb.Fidelity) -> bool:
    """Whether a graph predicts better than no graph, by enough to matter and more than chance."""
    if any(error.graph < 0.9 * error.median for error in fidelity.amount_errors):
        return True
    misses = 1 - fidelity.commonest_action
    chance = math.sqrt(max(misses * (1 - misses), 0) / max(fidelity.step_count, 1))
    gain = fidelity.graph - fidelity.commonest_action
    return gain > max(min(0.02, misses / 10), min(3 * chance, misses / 2))
