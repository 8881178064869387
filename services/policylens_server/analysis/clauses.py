"""The true clauses that a node's label may use: from its path, and from the user's predicates."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.arrays import Mask, States
from policylens_server.analysis.binning import edges_of
from policylens_server.analysis.concept_features import concept_features
from policylens_server.analysis.condense import frequent
from policylens_server.analysis.expressions import quote
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Among, Below, Holds, Path, Question
from policylens_server.analysis.wording import (
    EXCEPT,
    ConceptScale,
    Range,
    Scale,
    categories_in_words,
    either,
    is_compound,
    is_negative,
    negate,
    spoken,
)
from policylens_server.traces.trace import Feature

# A cost of 0.03 is as bad as a label that also fits other nodes' steps, 3% as many as its own.
AWKWARD_COST = 0.03  # for a negation, a third option, or a feature that the tree never asked about
NUMBER_COST = 0.08  # for a number, where the user has given words
TANGLED_COST = 0.1  # for a "not" and an "or" in one clause
MOST_OPTIONS = 3  # in one "or"

_MANNER = re.compile(
    r"\w+(ing|ed|ly)|high|low|far|well|just|half|way|left|right|up|down|close|near"
)

Test = Callable[[States], Mask]


@dataclass(frozen=True)
class Clause:
    text: str
    test: Test
    cost: float = 0.0
    topic: int = -1  # the feature it speaks of
    takes_range: bool = False  # it reads well with a range after it: "fast (speed above 90)"


class Vocabulary:
    def __init__(self, features: Sequence[Feature], states: States, groups: Sequence[Group]):
        self.features, self.states, self.groups = features, states, groups
        self.truth = [np.array([p(states) for p in group.predicates]) for group in groups]
        self.scale = functools.cache(self._scale)
        self.measures = concept_features(features)
        # A word names a thing if a feature's name has it, or if several predicates start with it.
        starts = Counter(p.text.split()[0] for group in groups for p in group.predicates)
        self.subjects = {word for feature in features for word in spoken(feature).split()[:-1]}
        self.subjects |= {w for w, n in starts.items() if n > 1 and not _MANNER.fullmatch(w)}

    def of_path(self, path: Path) -> list[Clause]:
        """The path's answers as clauses, which together are true of exactly its node."""
        cost = NUMBER_COST if self.groups else 0.0
        clauses = []
        for part in _simplify(tuple(step for asked in path for step in self._as_cuts(*asked))):
            if isinstance(part, Range):
                index, scale = part.feature, self.scale(part.feature)
                price = min(cost, AWKWARD_COST / 2) if scale.plain else cost
                for side in (Range(index, low=part.low), Range(index, high=part.high)):
                    if side != Range(index):
                        clauses.append(Clause(scale.words(side), side, price, index))
            elif isinstance(question := part[0], Holds):
                clauses.append(_any_of([question]) if part[1] else self._absent(question))
            else:
                test = question if part[1] else opposite(question)
                feature, values = self.features[question.feature], self.states[:, question.feature]
                text = categories_in_words(feature, values, question.categories, part[1])
                clauses.append(Clause(text, test, cost, question.feature))
        return clauses

    def of_spec(self, members: Mask) -> Iterator[Clause]:
        """Algorithm 1's frequent predicates, then with rarer ones added, and the absent ones."""
        for group, truth in zip(self.groups, self.truth, strict=True):
            within = truth[:, members]
            counts = within.sum(axis=1)
            ranked = [int(index) for index in np.argsort(-counts, kind="stable") if counts[index]]
            for count in range(max(1, len(frequent(within))), min(len(ranked), MOST_OPTIONS) + 1):
                yield _any_of([group.predicates[index] for index in sorted(ranked[:count])])
            for index in np.flatnonzero(counts < 0.02 * within.shape[1]):
                yield self._absent(group.predicates[index])

    def join(self, clauses: list[Clause]) -> tuple[Clause, ...]:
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
            words = next((c for c in joined if c.topic == feature and c.takes_range), None)
            if words and not scale.plain:
                joined.remove(words)
                both = every([words.test, clause.test])
                clause = Clause(f"{words.text} ({clause.text})", both, topic=feature)
            joined.append(clause)
        # "Anything but" comes last, or it would seem to cover the clauses after it.
        return tuple(
            sorted(joined, key=lambda c: (c.text.startswith(EXCEPT), c.topic < 0, c.topic))
        )

    def rule(self, path: Path) -> str:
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

    def _as_cuts(self, question: Question, answer: bool) -> Path:
        """Turns a predicate of an interval into its two cuts, so that later cuts can narrow it."""
        edges = edges_of(question.condition, self.features) if isinstance(question, Holds) else []
        if len(edges) == 2:
            between = ~edges[0](self.states) & edges[1](self.states)
            if (between == (question(self.states) == answer)).all():
                return (edges[0], False), (edges[1], True)
        return ((question, answer),)

    def _scale(self, index: int) -> Scale:
        feature, values = self.features[index], self.states[:, index]
        if measure := self.measures.get(index):
            return ConceptScale(feature, values, measure)
        return Scale(feature, values)

    def _absent(self, predicate: Holds) -> Clause:
        text = negate(predicate.text, self.subjects)
        cost = AWKWARD_COST + NUMBER_COST * _has_numbers(text)
        cost += TANGLED_COST * is_compound(text)
        return Clause(text, opposite(predicate), cost, _topic(predicate))


def every(tests: Sequence[Test]) -> Test:
    return lambda states: functools.reduce(
        np.logical_and, (test(states) for test in tests), np.ones(len(states), bool)
    )


def opposite(test: Test) -> Test:
    return lambda states: ~test(states)


def _any_of(options: list[Holds]) -> Clause:
    texts = [option.text for option in options]
    # In "not drifting or drifting right", it is unclear how far the "not" reaches.
    tangled = len(texts) > 1 and any(is_negative(text) or is_compound(text) for text in texts)
    text = " or ".join(sorted(texts, key=is_negative)) if tangled else either(texts)
    numbered = _has_numbers(text)  # "11 or less or 12" is no better than a range of our own
    cost = AWKWARD_COST * (len(options) > 2) + NUMBER_COST * (numbered and len(options) > 1)
    cost += TANGLED_COST * tangled
    test = opposite(every([opposite(option) for option in options]))
    return Clause(text, test, cost, _topic(options[0]), takes_range=not cost and not numbered)


def _has_numbers(text: str) -> bool:
    return bool(re.search(r"\d", text))


def _topic(predicate: Holds) -> int:
    """The feature that the predicate is about, or -1 if there are several."""
    features = predicate.condition.features
    return min(features) if len(features) == 1 else -1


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
