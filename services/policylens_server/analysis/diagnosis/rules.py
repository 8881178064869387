"""Rules: a few conditions on the state and the action, all true at once."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens_server.analysis.arrays import Floats, Mask, Rows, is_whole
from policylens_server.analysis.binning import round_cuts
from policylens_server.analysis.concept_features import ConceptFeature, concept_features
from policylens_server.analysis.diagnosis.segments import Segments
from policylens_server.analysis.diagnosis.sudden_changes import SuddenChange
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Among, Below, Holds, Path
from policylens_server.analysis.wording import is_negative, negate
from policylens_server.traces.trace import Trace

COARSE_BINS = 24
MOST_LEVELS = 1024  # of a whole number, that are each given a bin
MOST_NAMED, MOST_ACTIONS = 3, 2  # categories, or actions, in one condition
NEARBY_CUTS = 8
BREVITY = 0.96


class Span(NamedTuple):
    """A condition: the step's bin on this axis is from `low` to `high`."""

    axis: int
    low: int
    high: int


Rule = frozenset[Span]


@dataclass(frozen=True)
class Axis:
    """Something to ask about a step, with its answers sorted into bins."""

    bins: NDArray[np.signedinteger]  # [rows of the trace]
    size: int
    feature: int | None = None
    predicate: Holds | None = None
    change: SuddenChange | None = None  # with none of these three, the axis is the action
    cuts: tuple[float, ...] = ()  # between the bins of a number
    digits: tuple[int, ...] = ()  # that each cut takes to state
    codes: tuple[int, ...] = ()  # the category or action of each bin
    singles: tuple[int, ...] = ()  # bins that are worth trying alone
    ordered: bool = True  # else a span may name only a few codes
    wordiness: int = 1
    lowest: int = 0  # the first bin that a span may hold

    @property
    def is_action(self) -> bool:
        return self.feature is None and self.predicate is None and self.change is None

    @cached_property
    def edges(self) -> Rows:
        return np.unique(np.linspace(0, self.size, COARSE_BINS + 1).round().astype(np.intp))

    @cached_property
    def coarse(self) -> Rows:
        """Spans [2, n] to start from: one-sided ones, and windows of every scale."""
        edges, last = self.edges.tolist(), len(self.edges) - 1
        pairs = {(0, end) for end in range(1, last)} | {(start, last) for start in range(1, last)}
        for width, stride in ((1, 1), (2, 1), (3, 1), (5, 2), (9, 3)):
            pairs |= {(start, start + width) for start in range(0, last - width + 1, stride)}
        spans = {(edges[start], edges[end] - 1) for start, end in pairs}
        return self._allowed(spans | {(one, one) for one in self.singles})

    def around(self, span: Span) -> Rows:
        """The coarse spans, and those that move one end of `span`."""
        nudges = np.arange(-NEARBY_CUTS, NEARBY_CUTS + 1)
        lows = {(low, span.high) for low in np.r_[self.edges, span.low + nudges].tolist()}
        highs = {(span.low, high) for high in np.r_[self.edges - 1, span.high + nudges].tolist()}
        return np.hstack([self.coarse, self._allowed(lows | highs)])

    def prices(self, lows: Rows, highs: Rows) -> Floats:
        """The log of how many such spans there are to choose from, in effect."""
        if not self.ordered:
            named: Rows = np.minimum(highs - lows + 1, self.size - (highs - lows + 1))
            return named.astype(np.float64) * math.log(self.size)
        ends = (lows > 0).astype(float) + (highs < self.size - 1)
        prices = math.log(2) * (ends < 2) + ends * math.log(min(self.size - 1, COARSE_BINS))
        prices = np.where(lows == highs, np.minimum(prices, math.log(self.size)), prices)
        return prices + self._wording[lows] + self._wording[highs + 1]

    def path(self, span: Span) -> Path:
        """The span as answers to questions about the state."""
        if self.predicate:
            return ((self.predicate, bool(span.low)),)
        if self.feature is None:
            return ()
        if self.codes:
            codes = tuple(sorted(self.codes[span.low : span.high + 1]))
            return ((Among(self.feature, codes), True),)
        ends = ((span.low - 1, False), (span.high, True))
        return tuple(
            (Below(self.feature, self.cuts[cut]), below)
            for cut, below in ends
            if 0 <= cut < len(self.cuts)
        )

    @cached_property
    def _wording(self) -> Floats:
        """Of cuts that do equally well, the roundest is a little cheaper."""
        return np.pad(0.05 * np.array(self.digits or [0] * (self.size - 1)), 1)

    def _allowed(self, spans: set[tuple[int, int]]) -> Rows:
        lows, highs = np.array(sorted(spans), np.intp).reshape(-1, 2).T
        widths = highs - lows + 1
        allowed = (lows >= self.lowest) & (highs < self.size) & (widths > 0) & (widths < self.size)
        if not self.ordered:
            allowed &= np.minimum(widths, self.size - widths) <= MOST_NAMED
        if self.is_action:
            allowed &= widths <= MOST_ACTIONS
        return np.array([lows[allowed], highs[allowed]])


def has_plain_opposite(predicate: Holds) -> bool:
    """False if that takes a double negative. Bounds on its features can say the same."""
    return not (is_negative(predicate.text) and predicate.text in negate(predicate.text))


class RuleSpace:
    def __init__(
        self, trace: Trace, segments: Segments, groups: Sequence[Group], features: Sequence[int]
    ) -> None:
        self.segments = segments
        measures = concept_features(trace.features)
        # A range of amounts is mostly a range of states in other words, and blames no choice.
        axes = [] if trace.action_ranges else [self._coded(trace.actions, None)]
        for index in features:
            values, feature = trace.states[:, index], trace.features[index]
            if feature.categories:
                axis = self._coded(values.astype(np.intp), index, feature.numbers)
            else:
                axis = self._numeric(values, index, measures.get(index))
            indirect = index in measures and measures[index].is_indirect(trace.states)
            axes.append(replace(axis, wordiness=1 + bool(groups) + 2 * indirect))
        for predicate in (predicate for group in groups for predicate in group.predicates):
            truths = predicate(trace.states).astype(np.int16)
            lowest = 0 if has_plain_opposite(predicate) else 1
            axes.append(Axis(truths, 2, predicate=predicate, lowest=lowest))
        self.axes = [axis for axis in axes if np.ptp(axis.bins)]
        self.action = 0 if self.axes and self.axes[0].is_action else None

    def add_change(self, change: SuddenChange) -> list[Rule]:
        """Adds an axis, and gives a rule for each least size of the jump."""
        digits = dict(round_cuts(np.r_[0, change.sizes[change.sizes > change.least]], COARSE_BINS))
        cuts = tuple(sorted(cut for cut in digits if cut > change.least / 2))
        bins = np.searchsorted(cuts, change.sizes, side="right").astype(np.int16)
        stated = tuple(digits[cut] for cut in cuts)
        self.axes.append(Axis(bins, len(cuts) + 1, change=change, cuts=cuts, digits=stated))
        index, last = len(self.axes) - 1, len(cuts)
        return [frozenset({Span(index, low, last)}) for low in range(1, last + 1)]

    def holds(self, rule: Rule, rows: Rows) -> Mask:
        """Of each of these rows of the trace, whether the rule is true."""
        result = np.ones(len(rows), bool)
        for axis, low, high in rule:
            bins = self.axes[axis].bins[rows]
            result &= (low <= bins) & (bins <= high)
        return result

    def without_action(self, rule: Rule) -> Rule:
        return frozenset(span for span in rule if span.axis != self.action)

    def price(self, rule: Rule) -> float:
        """The log of the number of rules this complex: the evidence that luck may bring."""
        spans = sum(self.axes[s.axis].prices(np.array(s.low), np.array(s.high)) for s in rule)
        return float(spans + math.log(math.comb(len(self.axes), len(rule))))

    def brevity(self, axes: Collection[int]) -> float:
        """Each condition lowers a rule's score, and more so if it is not the user's predicate."""
        return BREVITY ** sum(self.axes[axis].wordiness for axis in axes)

    def _numeric(self, values: Floats, feature: int, measure: ConceptFeature | None) -> Axis:
        if discrete := is_whole(values) and len(levels := np.unique(values)) <= MOST_LEVELS:
            digits = dict(round_cuts(levels, MOST_LEVELS))
        else:
            digits = dict(round_cuts(self._values_to_cut(values), 256))
            if measure and measure.kind != "count":
                digits = dict.fromkeys(measure.rounded(digits), 1)
        cuts = tuple(sorted(digits))
        bins = np.searchsorted(cuts, values, side="right").astype(np.int16)
        singles = self._by_failure_excess(bins, len(cuts) + 1)[-COARSE_BINS:] if discrete else []
        stated = tuple(digits[cut] for cut in cuts)
        return Axis(bins, len(cuts) + 1, feature, cuts=cuts, digits=stated, singles=tuple(singles))

    def _values_to_cut(self, values: Floats) -> Floats:
        """Quantiles of all steps and of failed ones, and evenly spaced values for the tails."""
        segments, shares = self.segments, np.linspace(0, 1, 65)
        failed = values[segments.rows[segments.failed[segments.of_step]]]
        every, failed = (np.unique(v[:: len(v) // 50_000 + 1]) for v in (values, failed))
        low, high = np.quantile(failed, [0.001, 0.999], method="nearest")
        even = every[
            np.searchsorted(every, low * (1 - shares) + high * shares).clip(max=len(every) - 1)
        ]
        return np.concatenate(
            [even, *(np.quantile(v, shares, method="nearest") for v in (every, failed))]
        )

    def _coded(self, values: Rows, feature: int | None, numbers: Floats | None = None) -> Axis:
        """Named codes are ordered by how much they go with failure, so a span can hold several."""
        singles = self._by_failure_excess(
            values, values.max() + 1 if numbers is None else len(numbers)
        )
        codes = singles if numbers is None else np.argsort(numbers).tolist()
        bin_of_code = np.argsort(codes)
        return Axis(
            bin_of_code[values],
            len(codes),
            feature,
            codes=tuple(codes),
            singles=tuple(bin_of_code[singles[-2 * COARSE_BINS :]].tolist()),
            ordered=numbers is not None,
        )

    def _by_failure_excess(self, values: NDArray[np.signedinteger], size: int) -> list[int]:
        """The values, ending with those that failed segments meet most out of proportion."""
        segments = self.segments
        segment, value = np.divmod(np.unique(segments.of_step * size + values[segments.rows]), size)
        met = np.bincount(value, minlength=size)
        excess = np.bincount(value, segments.failed[segment] - segments.failed.mean(), size)
        return np.argsort(excess / np.sqrt(met + 1), kind="stable").tolist()
