"""Labels that are short, true of their node, and false of the others.

A node has many true clauses: the answers on its path, and the user's predicates that are frequent
in it. Its label is the set of them that best picks out its steps for the fewest words.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from policylens_server.caps.condense import condense, frequent
from policylens_server.caps.expressions import Mask, States, quote
from policylens_server.caps.predicates import Group
from policylens_server.caps.tree import Among, Below, Holds, Path, Tree, paths
from policylens_server.caps.wording import Range, Scale, either, negate, spoken
from policylens_server.traces.trace import Feature

# Costs are in steps of other nodes that the label would let in, as a share of the node's own.
CLAUSE_COST = 0.01
WORD_COST = 0.005
NEGATION_COST = 0.02
NUMBER_COST = 0.08  # for leaving the user's words, if there are any
FALSEHOOD_COST = 3.0  # for the node's own steps that the label leaves out
MOST_CANDIDATES = 12
MOST_OPTIONS = 3  # in one "or"

Test = Callable[[States], Mask]


@dataclass(frozen=True)
class Clause:
    text: str
    test: Test
    cost: float = 0.0
    topic: int = 0  # clauses come in the order of the features they speak of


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
        return _all([clause.test for clause in self.clauses])(states)


class Labeller:
    def __init__(self, features: Sequence[Feature], states: States, groups: Sequence[Group]):
        self.features, self.states, self.groups = features, states, groups
        self.truth = [np.array([p(states) for p in group.predicates]) for group in groups]
        self.scale = functools.cache(lambda index: Scale(features[index], states[:, index]))
        self.label = functools.cache(self._label)  # graphs of different sizes share most nodes

    def labels(self, tree: Tree) -> list[Label]:
        """A label for each leaf. No two read alike."""
        leaves = list(paths(tree))
        labels = [self.label(path) for path in leaves]
        for index in _alike(labels):
            exact = self._join(self._path_clauses(leaves[index]))
            labels[index] = replace(labels[index], clauses=exact)
        # Only names that read alike themselves, such as `a_b` and `a b`, get this far.
        for kind, index in enumerate(_alike(labels), 1):
            mark = Clause(f"kind {kind}", _all([]))
            labels[index] = replace(labels[index], clauses=(*labels[index].clauses, mark))
        return labels

    def describe(self, members: Mask) -> str:
        texts = ([predicate.text for predicate in group.predicates] for group in self.groups)
        return condense(list(zip(texts, (truth[:, members] for truth in self.truth), strict=True)))

    def _label(self, path: Path) -> Label:
        members = _all([ask if answer else _opposite(ask) for ask, answer in path])(self.states)
        exact = self._path_clauses(path)
        said = {clause.text for clause in exact}
        offers = [clause for clause in self._spec_clauses(members) if clause.text not in said]
        offers.sort(key=lambda clause: self._cheapest([clause], members, forced=True)[0])
        _, chosen = self._cheapest([*exact, *offers][:MOST_CANDIDATES], members)
        if not (path and chosen):
            chosen = exact
        if path and all(isinstance(clause.test, Range) for clause in chosen):
            # Numbers alone mean little to someone who gave words for them.
            topics = {clause.topic for clause in chosen}
            fitting = (c for c in offers if c.topic in topics and not c.cost)
            chosen = [*chosen, *[c for c in fitting if c.test(self.states)[members].all()][:1]]
        return Label(self._join(chosen), self._rule(path))

    def _cheapest(
        self, clauses: list[Clause], members: Mask, forced: bool = False
    ) -> tuple[float, list[Clause]]:
        """Try every subset at once: count the steps by which clauses they meet, then sum up."""
        patterns = members.astype(np.intp)
        costs = np.zeros(1)
        for clause in clauses:
            patterns = 2 * patterns + clause.test(self.states)
            price = clause.cost + CLAUSE_COST + WORD_COST * len(clause.text.split())
            costs = (costs[:, None] + [0, price]).ravel()
        met = np.bincount(patterns, minlength=2 * len(costs))
        for bit in range(len(clauses)):
            pairs = met.reshape(-1, 2, 2**bit)
            pairs[:, 0] += pairs[:, 1]
        others, own = met.reshape(2, -1) / members.sum()
        costs += others + FALSEHOOD_COST * (1 - own)
        best = len(costs) - 1 if forced else int(costs.argmin())
        return costs[best], [c for i, c in enumerate(clauses) if best >> len(clauses) - 1 - i & 1]

    def _path_clauses(self, path: Path) -> list[Clause]:
        """The path, without the answers that later ones make needless."""
        cost = NUMBER_COST if self.groups else 0.0
        clauses = []
        for part in _simplify(path):
            if isinstance(part, Range):
                for side in (
                    Range(part.feature, low=part.low),
                    Range(part.feature, high=part.high),
                ):
                    if side != Range(part.feature):
                        words = self.scale(part.feature).words(side)
                        clauses.append(Clause(words, side, cost, part.feature))
                continue
            question, answer = part
            test = question if answer else _opposite(question)
            if isinstance(question, Holds):
                words = question.text if answer else negate(question.text)
                clauses.append(Clause(words, test, NEGATION_COST * (not answer), _topic(question)))
            else:
                clauses.append(Clause(self._among(question, answer), test, cost, question.feature))
        return clauses

    def _among(self, question: Among, answer: bool) -> str:
        feature = self.features[question.feature]
        named = [feature.categories[code] for code in question.categories]
        rest = [name for name in feature.categories if name not in named]
        if answer or 0 < len(rest) <= max(len(named), 2):
            return f"{spoken(feature)} is {' or '.join(named if answer else rest)}"
        return f"{spoken(feature)} is not {' or '.join(named)}"

    def _spec_clauses(self, members: Mask) -> Iterator[Clause]:
        """Algorithm 1's frequent predicates, then with rarer ones added, and the absent ones."""
        for group, truth in zip(self.groups, self.truth, strict=True):
            within = truth[:, members]
            counts = within.sum(axis=1)
            ranked = [int(index) for index in np.argsort(-counts, kind="stable") if counts[index]]
            for count in range(max(1, len(frequent(within))), min(len(ranked), MOST_OPTIONS) + 1):
                options = [group.predicates[index] for index in sorted(ranked[:count])]
                text = either([option.text for option in options])
                yield Clause(text, _any(options), 0.0, _topic(options[0]))
            for index in np.flatnonzero(counts < 0.02 * members.sum()):
                absent = group.predicates[index]
                yield Clause(negate(absent.text), _opposite(absent), NEGATION_COST, _topic(absent))

    def _join(self, clauses: list[Clause]) -> tuple[Clause, ...]:
        """Put the two ends of each range together, and the clauses in order."""
        ranges: dict[int, Range] = {}
        joined = []
        for clause in clauses:
            if isinstance(span := clause.test, Range):
                ranges[span.feature] = _overlap(span, ranges.get(span.feature, span))
            else:
                joined.append(clause)
        for feature, span in ranges.items():
            scale = self.scale(feature)
            clause = Clause(scale.words(span), scale.as_worded(span), topic=feature)
            if words := next((other for other in joined if other.topic == feature), None):
                joined.remove(words)
                both = _all([words.test, clause.test])
                clause = Clause(f"{words.text} ({clause.text})", both, topic=feature)
            joined.append(clause)
        return tuple(sorted(joined, key=lambda clause: clause.topic))

    def _rule(self, path: Path) -> str:
        terms = []
        for part in _simplify(path):
            if isinstance(part, Range):
                terms.append(self.scale(part.feature).expression(part))
            elif isinstance(question := part[0], Holds):
                terms.append(f"{'' if part[1] else 'not '}({question.condition.source})")
            else:
                feature = self.features[question.feature]
                names = [feature.categories[code] for code in question.categories]
                terms.append(f"{quote(feature.name)} {'in' if part[1] else 'not in'} {names}")
        return " and ".join(terms) or "True"


def _simplify(path: Path) -> list[Range | tuple[Among | Holds, bool]]:
    """One range or one set of categories for each feature, and the predicates as they are."""
    parts: dict[int | Holds, Range | tuple[Among | Holds, bool]] = {}
    for question, answer in path:
        if isinstance(question, Holds):
            parts[question] = question, answer
            continue
        feature, known = question.feature, parts.get(question.feature)
        if isinstance(question, Below):
            cut = question.threshold
            span = Range(feature, high=cut) if answer else Range(feature, low=cut)
            parts[feature] = _overlap(span, known) if isinstance(known, Range) else span
            continue
        codes = set(question.categories)
        if isinstance(known, tuple) and isinstance(known[0], Among):
            before, inside = set(known[0].categories), known[1]
            if inside:
                codes = before & codes if answer else before - codes
            else:
                codes = codes - before if answer else codes | before
            answer = answer or inside
        parts[feature] = Among(feature, tuple(sorted(codes))), answer
    return list(parts.values())


def _overlap(a: Range, b: Range) -> Range:
    return Range(a.feature, max(a.low, b.low), min(a.high, b.high))


def _opposite(question: Test) -> Test:
    return lambda states: ~question(states)


def _all(tests: Sequence[Test]) -> Test:
    return lambda states: functools.reduce(
        np.logical_and, (test(states) for test in tests), np.ones(len(states), bool)
    )


def _any(options: list[Holds]) -> Test:
    return lambda states: np.logical_or.reduce([option(states) for option in options])


def _topic(predicate: Holds) -> int:
    return min(predicate.condition.features, default=0)


def _alike(labels: list[Label]) -> list[int]:
    readings = [frozenset(" ".join(t.casefold().split()) for t in label.texts) for label in labels]
    counts = Counter(readings)
    return [index for index, reading in enumerate(readings) if counts[reading] > 1]
