"""How often a graph guesses the agent's action, on steps that it was not made from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.binning import Floats
from policylens_server.analysis.caps.fitting import Method, Sample, amounts_of
from policylens_server.analysis.caps.scores import tally
from policylens_server.analysis.caps.subset import subset
from policylens_server.analysis.expressions import States
from policylens_server.analysis.labels import Label, Labeller
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Rows, Tree, place, size
from policylens_server.traces.trace import Feature, Trace


@dataclass(frozen=True)
class Trial:
    """Trees, the steps that give their leaves an action, and other steps to guess."""

    trees: dict[Method, list[Tree]]
    states: States
    actions: Rows
    test_states: States
    test_actions: Rows
    amounts: Floats
    test_amounts: Floats

    @classmethod
    def of(
        cls, sample: Sample, trees: dict[Method, list[Tree]], test: Trace, rows: Rows | slice
    ) -> "Trial":
        states, actions = subset(test.states, rows), test.actions[rows]
        amounts = sample.targets.amounts, amounts_of(test)[rows]
        return cls(trees, sample.states, sample.actions, states, actions, *amounts)

    def tree(self, method: Method, nodes: int) -> Tree:
        return self.trees[method][:nodes][-1]

    def guesses(self, tree: Tree) -> Rows:
        leaves = place(tree, self.states)
        counts = tally(leaves, self.actions, size(tree), int(self.actions.max()) + 1)
        result: Rows = counts.argmax(axis=1)
        return result


def graph_fidelity(trials: Sequence[Trial], method: Method, nodes: int) -> float:
    hits = []
    for trial in trials:
        tree = trial.tree(method, nodes)
        hits.append(trial.guesses(tree)[place(tree, trial.test_states)] == trial.test_actions)
    return float(np.concatenate(hits).mean())


def amount_errors(trials: Sequence[Trial], method: Method, nodes: int) -> Floats:
    """For each part of a continuous action, the mean distance from the median of its node."""
    errors = []
    for trial in trials:
        tree = trial.tree(method, nodes)
        leaves = place(tree, trial.states)
        medians = np.array(
            [np.median(trial.amounts[leaves == n], axis=0) for n in range(size(tree))]
        )
        errors.append(np.abs(medians[place(tree, trial.test_states)] - trial.test_amounts))
    result: Floats = np.vstack(errors).mean(axis=0)
    return result


def beats_guessing(fidelity: pb.Fidelity) -> bool:
    """Whether a graph predicts better than no graph, by enough to matter and more than chance."""
    if any(error.graph < 0.9 * error.median for error in fidelity.amount_errors):
        return True
    misses = 1 - fidelity.commonest_action
    chance = math.sqrt(max(misses * (1 - misses), 0) / max(fidelity.step_count, 1))
    gain = fidelity.graph - fidelity.commonest_action
    return gain > max(min(0.02, misses / 10), min(3 * chance, misses / 2))


def label_fidelity(
    trials: Sequence[Trial],
    method: Method,
    nodes: int,
    features: Sequence[Feature],
    groups: Sequence[Group],
) -> float:
    hits = []
    for trial in trials:
        tree = trial.tree(method, nodes)
        found = read_labels(
            Labeller(features, trial.states, groups).labels(tree), trial.test_states
        )
        hits.append((found >= 0) & (trial.guesses(tree)[found] == trial.test_actions))
    return float(np.concatenate(hits).mean())


def read_labels(labels: Sequence[Label], states: States) -> Rows:
    """The leaf that a reader would pick: of the labels that fit, the longest. -1 if none does."""
    found = np.full(len(states), -1)
    for leaf in sorted(range(len(labels)), key=lambda leaf: len(str(labels[leaf]))):
        found[labels[leaf](states)] = leaf
    return found
