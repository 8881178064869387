"""The cuts that a tree may make. They are round numbers, so a label can state them exactly."""

import math
import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from policylens_server.analysis.arrays import Floats, Mask, Rows, States, is_whole
from policylens_server.analysis.concept_features import concept_features, gauge_offsets
from policylens_server.analysis.expressions import Condition
from policylens_server.analysis.tree import Among, Below, Fork, Holds, Question, Tree
from policylens_server.traces.trace import Feature

Bins = NDArray[np.integer[Any]]

CUTS_PER_FEATURE = 128
ROUNDING_ERROR = 1e-9  # of the usual gap between values: no cut parts 0 from sin(π)
FEW_WEIGHTS = 4
CATEGORIES_PER_FEATURE = 16
CATEGORIES_PER_CUT = 5  # or runs of numbered ones; more would not fit in a label
# This feature counts failures. As a cut it would only stand in for how late in the episode it is.
LIVES = "lives"

# A cut that is harder to read must gain more. These prices are shares of all the steps.
PRICE_PER_DIGIT = 0.0003
PRICE_OUTSIDE_SPEC = 0.004
PRICE_OF_PROXY = 0.006


@dataclass(frozen=True)
class BinnedSteps:
    """Steps sorted into bins. Each bin has a cut, and cuts are numbered through all the columns.
    A step answers yes to a cut when it is in that cut's bin, or an earlier one of its column.
    """

    bins: Bins  # [columns, steps], from 0 in each column, so that the type can be small
    questions: tuple[Question | None, ...]  # [cuts]; a column's last bin has none
    column: NDArray[np.intp]  # [cuts]
    price: Floats  # [cuts]

    @cached_property
    def first_cuts(self) -> Rows:
        return np.searchsorted(self.column, np.arange(len(self.bins)))

    def take(self, rows: Rows) -> Self:
        return replace(self, bins=self.bins[:, rows])

    def keep(self, columns: Rows) -> Self:
        cuts = np.flatnonzero(np.isin(self.column, columns))
        return type(self)(
            bins=self.bins[columns],
            questions=tuple(self.questions[cut] for cut in cuts),
            column=np.searchsorted(columns, self.column[cuts]),
            price=self.price[cuts],
        )

    def answers(self, cut: int) -> Mask:
        column = self.column[cut]
        return self.bins[column] <= int(cut - self.first_cuts[column])

    def sums(self, rows: Rows, weights: Floats) -> Floats:
        """For every cut, the sum of `weights` [k, rows] over the rows that answer yes."""
        bins, columns, cuts = self._cuts_of(rows), len(self.bins), len(self.column)
        if len(weights) <= FEW_WEIGHTS:
            by_bin = [np.bincount(bins.ravel(), np.tile(row, columns), cuts) for row in weights]
        else:
            from scipy.sparse import csr_array  # slow to load, but several times quicker then

            starts = np.arange(0, bins.size + 1, columns)
            members = csr_array((np.ones(bins.size), bins.T.ravel(), starts), (len(rows), cuts))
            by_bin = weights @ members
        running = np.cumsum(by_bin, axis=1)  # each earlier column adds the whole total
        return running - weights.sum(axis=1)[:, None] * self.column

    def counts(self, rows: Rows, kinds: Rows, width: int) -> Floats:
        """As `sums`, for weights that are 1 at each row's kind and 0 elsewhere, but far quicker."""
        cuts = len(self.column)
        by_bin = np.bincount((self._cuts_of(rows) + kinds * cuts).ravel(), minlength=width * cuts)
        running = by_bin.reshape(width, cuts).cumsum(axis=1, dtype=np.float64)
        return running - np.bincount(kinds, minlength=width)[:, None] * self.column

    def _cuts_of(self, rows: Rows) -> Rows:
        return self.bins.take(rows, axis=1) + self.first_cuts[:, None]

    def resolve(self, tree: Fork[int] | None) -> Tree:
        if tree is None:
            return None
        question = self.questions[tree.question]
        assert question is not None
        return Fork(question, self.resolve(tree.yes), self.resolve(tree.no))


def bin_steps(
    features: Sequence[Feature],
    states: States,
    actions: Rows,
    predicates: Sequence[Holds],
    avoided: Collection[int] = (),
) -> BinnedSteps:
    """The features `avoided` are cut only where one of the `predicates` cuts them."""
    surcharge = PRICE_OUTSIDE_SPEC if predicates else 0.0
    measures = concept_features(features)
    only_if_in_spec = gauge_offsets(features) | ({LIVES} if len(features) > 1 else set())
    spec_cuts: dict[int, set[float]] = {index: set() for index in range(len(features))}
    columns: list[tuple[dict[Question, float], Bins]] = []

    def add_yes_or_no(question: Question, price: float) -> None:
        columns.append(({question: price}, (~question(states)).astype(np.uint8)))

    for predicate in predicates:
        edges = edges_of(predicate.condition, features)
        for edge in edges:
            spec_cuts[edge.feature].add(edge.threshold)
        # A predicate with one threshold is an ordinary cut. With several, one of its sides is in
        # pieces, which takes more words.
        if len(edges) != 1:
            add_yes_or_no(predicate, PRICE_OUTSIDE_SPEC if edges else PRICE_PER_DIGIT / 2)
    for index, feature in enumerate(features):
        values = states[:, index]
        if feature.categories:
            codes = values.astype(np.intp)
            for categories in () if index in avoided else _category_sets(feature, codes, actions):
                price = surcharge + PRICE_PER_DIGIT * len(runs(feature, categories))
                add_yes_or_no(Among(index, categories), price)
            continue
        spec_only = index in avoided or feature.name in only_if_in_spec
        free = () if spec_only else round_cuts(values)
        prices = {cut: surcharge + PRICE_PER_DIGIT * digits for cut, digits in free}
        if measure := measures.get(index):  # these read well without a spec
            price = PRICE_PER_DIGIT * (1 if measure.kind == "count" else 3)
            price += PRICE_OF_PROXY * (measure.is_obscure or measure.is_indirect(states))
            cuts = measure.rounded(prices)
            prices = {cut: price / 2 if measure.needs_no_number(cut) else price for cut in cuts}
        prices |= dict.fromkeys(spec_cuts[index], 0.0)
        if spec_only and not prices:
            continue
        thresholds = sorted(prices)
        smallest_type = np.min_scalar_type(len(thresholds))
        bins = np.searchsorted(thresholds, values, side="right").astype(smallest_type)
        columns.append(({Below(index, cut): prices[cut] for cut in thresholds}, bins))

    if not columns:  # one that cannot be cut, so that every array still has its axes
        columns.append(({}, np.zeros(len(states), np.uint8)))
    sizes = [len(cuts) + 1 for cuts, _ in columns]
    return BinnedSteps(
        bins=np.array([bins for _, bins in columns]),
        questions=tuple(question for cuts, _ in columns for question in (*cuts, None)),
        column=np.repeat(np.arange(len(columns)), sizes),
        price=np.array([price for cuts, _ in columns for price in (*cuts.values(), math.inf)]),
    )


def round_cuts(values: Floats, count: int = CUTS_PER_FEATURE) -> Iterator[tuple[float, int]]:
    """Thresholds spread over the values, each with the number of digits it takes to state."""
    ordered = np.sort(values)
    marks = np.unique(ordered)
    if len(marks) > count:
        marks = np.unique(ordered[np.linspace(0, len(ordered) - 1, count + 1).astype(np.intp)])
    whole, pairs = is_whole(values), list(pairwise(marks.tolist()))
    usual_gap = statistics.median_low([high - low for low, high in pairs] or [0])
    for low, high in pairs:
        cut, digits = roundest(low, high)
        if whole:
            yield math.ceil(cut) - 0.5, 1
        elif high - low >= ROUNDING_ERROR * usual_gap:
            yield cut, digits


def roundest(low: float, high: float) -> tuple[float, int]:
    """The number above `low` and at most `high` with the fewest digits, and how many those are."""
    if low < 0 <= high:
        return 0.0, 0
    middle = low / 2 + high / 2
    for digits in range(1, 15):
        rounded = float(f"{middle:.{digits}g}")
        if low < rounded <= high:
            return rounded, digits
    return high, 15


def edges_of(condition: Condition, features: Sequence[Feature]) -> list[Below]:
    """The thresholds of a predicate on one numeric feature, among the numbers that it names."""
    if len(condition.features) != 1:
        return []
    (index,) = condition.features
    if features[index].categories:
        return []
    constants = np.array(sorted(condition.constants))
    probes = np.zeros((3, len(constants), len(features)))
    probes[:, :, index] = (
        np.nextafter(constants, -np.inf),
        constants,
        np.nextafter(constants, np.inf),
    )
    before, at, after = (condition(states) for states in probes)
    thresholds = [*constants[before != at], *probes[2, at != after, index]]
    return [Below(index, float(threshold) + 0.0) for threshold in sorted(thresholds)]


def runs(feature: Feature, codes: Iterable[int]) -> list[list[int]]:
    """The categories in order, in runs of consecutive numbers. Named ones stand alone."""
    numbers, found = feature.numbers, list[list[int]]()
    for code in sorted(codes, key=None if numbers is None else numbers.item):
        if found and numbers is not None and numbers[code] == numbers[found[-1][-1]] + 1:
            found[-1].append(code)
        else:
            found.append([code])
    return found


def _category_sets(feature: Feature, codes: Rows, actions: Rows) -> list[tuple[int, ...]]:
    """Sets to ask about: each common category, and batches that lead to the same action."""
    counts = np.zeros((len(feature.categories), actions.max() + 1), np.intp)
    np.add.at(counts, (codes, actions), 1)
    visits, usual = counts.sum(axis=1), counts.argmax(axis=1)
    common = np.argsort(-visits, kind="stable")[:CATEGORIES_PER_FEATURE].tolist()
    batches = []
    for action in np.unique(usual[visits > 0]):
        found = runs(feature, np.flatnonzero((usual == action) & (visits > 0)).tolist())
        found.sort(key=lambda run: -visits[run].sum())
        for start in range(0, len(found), CATEGORIES_PER_CUT):
            batches.append(tuple(sorted(chain(*found[start : start + CATEGORIES_PER_CUT]))))
    batches.sort(key=lambda batch: -visits[list(batch)].sum())
    singles = [(code,) for code in common if visits[code]]
    return list(dict.fromkeys([*singles, *batches[:CATEGORIES_PER_FEATURE]]))
