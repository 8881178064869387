"""Labels that are short, true of their node, and false of the others.

A node has many true clauses: the answers on its path, and the user's predicates that are frequent
in it. Its label is the set of them that best picks out its steps for the fewest words.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from policylens_server.analysis.arrays import Floats, Mask, States
from policylens_server.analysis.clauses import AWKWARD_COST, Clause, Vocabulary, every
from policylens_server.analysis.condense import condense
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Path, Tree, follows, paths
from policylens_server.analysis.wording import Range
from policylens_server.traces.trace import Feature

CLAUSE_COST = 0.01
WORD_COST = 0.005
CLASH_COST = 0.15  # for a range beside a predicate of the same feature, unless they read as one
FALSEHOOD_COST = 3.0  # for the node's own steps that the label leaves out
LEAK_COST = 5.0  # for other nodes' steps that fit the label, times the node's share of steps
MOST_CANDIDATES = 12


@dataclass(frozen=True)
class Label:
    clauses: tuple[Clause, ...]
    rule: str

    @property
    def texts(self) -> list[str]:
        return [clause.text for clause in self.clauses] or ["any state"]

    def __str__(self) -> str:
        return ", ".join(self.texts)

    def __call__(self, states: States) -> Mask:
        return every([clause.test for clause in self.clauses])(states)


class Labeller:
    def __init__(self, features: Sequence[Feature], states: States, groups: Sequence[Group]):
        self.states, self.vocabulary = states, Vocabulary(features, states, groups)
        self.label = functools.cache(self._label)  # graphs of different sizes share most nodes

    def labels(self, tree: Tree) -> list[Label]:
        """A label for each leaf. No two read alike."""
        leaves = list(paths(tree))
        labels = [self.label(path) for path in leaves]
        for index in _alike(labels):
            labels[index] = self.exact(leaves[index])
        # Only names that read alike themselves, such as `a_b` and `a b`, get this far.
        for kind, index in enumerate(_alike(labels), 1):
            mark = Clause(f"kind {kind}", every([]))
            labels[index] = replace(labels[index], clauses=(*labels[index].clauses, mark))
        return labels

    def exact(self, path: Path) -> Label:
        """Every answer on the path, however long that makes it."""
        return Label(
            self.vocabulary.join(self.vocabulary.of_path(path)), self.vocabulary.rule(path)
        )

    def strict(self, path: Path) -> Label:
        """The short label if it is wrong of hardly any step, else the exact one."""
        label, members = self.label(path), follows(path, self.states)
        wrong = (label(self.states) != members).sum()
        return label if wrong <= 0.01 * members.sum() else self.exact(path)

    def describe(self, members: Mask) -> str:
        groups = zip(self.vocabulary.groups, self.vocabulary.truth, strict=True)
        return condense(
            [([p.text for p in g.predicates], truth[:, members]) for g, truth in groups]
        )

    def _label(self, path: Path) -> Label:
        members = follows(path, self.states)
        exact = self.vocabulary.of_path(path)
        exact_texts = {clause.text for clause in exact}
        asked = {-1, *(clause.topic for clause in exact)}
        offers = [
            replace(clause, cost=clause.cost + AWKWARD_COST * (clause.topic not in asked))
            for clause in self.vocabulary.of_spec(members)
            if path and clause.text not in exact_texts
        ]
        offers.sort(key=lambda clause: self._costs([clause], members)[1])
        # Only so many are tried, so every feature's best clause goes before any second best.
        ranks = [sum(c.topic == offer.topic for c in offers[:i]) for i, offer in enumerate(offers)]
        turns = sorted(range(len(offers)), key=lambda i: ranks[i] + (offers[i].topic not in asked))
        candidates = [*exact, *(offers[i] for i in turns)][:MOST_CANDIDATES]
        best = int(self._costs(candidates, members).argmin())
        chosen = [clause for bit, clause in enumerate(candidates) if best >> bit & 1] or exact
        scale = self.vocabulary.scale
        if all(isinstance(c.test, Range) and not scale(c.topic).plain for c in chosen):
            # A user who wrote predicates expects their words, not bare numbers.
            topics = {clause.topic for clause in chosen}
            fitting = (c for c in offers if c.takes_range and c.topic in topics)
            chosen = [*chosen, *[c for c in fitting if c.test(self.states)[members].all()][:1]]
        return Label(self.vocabulary.join(chosen), self.vocabulary.rule(path))

    def _costs(self, clauses: list[Clause], members: Mask) -> Floats:
        """The cost of every subset of `clauses`. Bit i of a subset's index stands for clause i."""
        subsets = np.arange(2 ** len(clauses))
        patterns, costs = members * len(subsets), np.zeros(len(subsets))
        for bit, clause in enumerate(clauses):
            patterns += clause.test(self.states) * 2**bit
            price = clause.cost + CLAUSE_COST + WORD_COST * len(clause.text.split())
            costs += price * (subsets >> bit & 1)
        for (i, a), (j, b) in itertools.permutations(enumerate(clauses), 2):
            if not isinstance(a.test, Range) or isinstance(b.test, Range) or a.topic != b.topic:
                continue
            if not b.takes_range or self.vocabulary.scale(a.topic).plain:
                costs += (subsets >> i & subsets >> j & 1) * CLASH_COST
        met = np.bincount(patterns, minlength=2 * len(subsets))
        for bit in range(len(clauses)):  # a step that meets a set of clauses meets its subsets
            pairs = met.reshape(-1, 2, 2**bit)
            pairs[:, 0] += pairs[:, 1]
        others, own = met.reshape(2, -1) / members.sum()
        leak = 1 + LEAK_COST * members.mean()
        return costs + leak * others + FALSEHOOD_COST * (1 - own)


def _alike(labels: list[Label]) -> list[int]:
    readings = [frozenset(" ".join(t.casefold().split()) for t in label.texts) for label in labels]
    counts = Counter(readings)
    return [index for index, reading in enumerate(readings) if counts[reading] > 1]
