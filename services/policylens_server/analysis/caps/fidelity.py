"""How well a graph guesses the agent's action, on steps that it was not made from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.amounts import amounts_of, split_unit
from policylens_server.analysis.arrays import Floats, Rows, States, tally
from policylens_server.analysis.caps.scores import explained, mean_explained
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

    def guesses(self, nodes: int, labeller: Labeller | None = None) -> Floats | Rows:
        """For each test step, its node's commonest action or median amounts.

        With a `labeller`, the node is the one that a reader would pick: of the labels that fit,
        the longest. If none fits, the guess is no action, or the median of all steps.
        """
        tree, train = self.tree(nodes), self.train
        leaves, found = leaves_of(tree, train.states), leaves_of(tree, self.test.states)
        if labeller:
            labels, found[:] = labeller.labels(tree), -1
            for leaf in sorted(range(len(labels)), key=lambda leaf: len(str(labels[leaf]))):
                found[labels[leaf](self.test.states)] = leaf
        if train.amounts.size:
            groups = [*(train.amounts[leaves == leaf] for leaf in range(size(tree))), train.amounts]
            medians = [np.median(group if len(group) else train.amounts, 0) for group in groups]
            return np.array(medians)[found]
        counts = tally(leaves, train.actions, size(tree), int(train.actions.max()) + 1)
        return np.append(counts.argmax(axis=1), -1)[found]


def graph_fidelity(trials: Sequence[Trial], nodes: int) -> float:
    return _score(trials, [trial.guesses(nodes) for trial in trials])


def label_fidelity(
    trials: Sequence[Trial], nodes: int, features: Sequence[Feature], groups: Sequence[Group]
) -> float:
    guesses = [t.guesses(nodes, Labeller(features, t.train.states, groups)) for t in trials]
    return _score(trials, guesses)


def _score(trials: Sequence[Trial], guesses: Sequence[Floats | Rows]) -> float:
    """The share of actions guessed rightly or, for amounts, of variance explained."""
    if trials[0].train.amounts.size:
        return mean_explained(np.vstack(guesses), np.vstack([t.test.amounts for t in trials]))
    actions = np.concatenate([trial.test.actions for trial in trials])
    return float(np.mean(np.concatenate(guesses) == actions))


def fidelity_of(trials: Sequence[Trial], nodes: int, tested: Trace) -> pb.Fidelity:
    fidelity = pb.Fidelity(
        graph=graph_fidelity(trials, nodes),
        commonest_action=graph_fidelity(trials, 1),
        step_count=len(tested.actions),
    )
    if tested.action_ranges:
        amounts = np.vstack([trial.test.amounts for trial in trials])
        by_node, overall = (np.vstack([t.guesses(n) for t in trials]) for n in (nodes, 1))
        shares = explained(by_node.astype(float), amounts).clip(0)
        for part, name in enumerate(tested.action_ranges.names):
            fidelity.amount_errors.add(
                name=split_unit(name)[0],
                graph=np.abs(by_node - amounts)[:, part].mean(),
                median=np.abs(overall - amounts)[:, part].mean(),
                explained=shares[part],
            )
    return fidelity


def beats_guessing(fidelity: pb.Fidelity) -> bool:
    """Whether a graph predicts better than no graph, by enough to matter and more than chance."""
    if any(error.graph < 0.9 * error.median for error in fidelity.amount_errors):
        return True
    misses = 1 - fidelity.commonest_action
    chance = math.sqrt(max(misses * (1 - misses), 0) / max(fidelity.step_count, 1))
    gain = fidelity.graph - fidelity.commonest_action
    return gain > max(min(0.02, misses / 10), min(3 * chance, misses / 2))
