"""The language of situations: a few conditions on the state and the action, all true at once."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens_server.analysis.binning import Floats, is_whole, round_cuts
from policylens_server.analysis.concept_features import SceneMeasure, scene_measures
from policylens_server.analysis.diagnosis.segments import Spells
from policylens_server.analysis.expressions import Mask
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Among, Below, Holds, Path, Rows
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
    feature: int | None = None  # with no predicate either, the axis is the action
    predicate: Holds | None = None
    cuts: tuple[float, ...] = ()  # between the bins of a number
    digits: tuple[int, ...] = ()  # that each cut takes to state
    codes: tuple[int, ...] = ()  # the category or action of each bin
    suspects: tuple[int, ...] = ()  # bins that are worth trying alone
    ordered: bool = True  # else a span may name only a few codes
    wordiness: int = 1

    @property
    def is_action(self) -> bool:
        return self.feature is None and self.predicate is None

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
        return self._allowed(spans | {(one, one) for one in self.suspects})

    def around(self, span: Span) -> Rows:
        """Those, and the spans that move one end of this one."""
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
        result: Floats = prices + self._wording[lows] + self._wording[highs + 1]
        return result

    def path(self, span: Span) -> Path:
        """The span as answers to questions about the state."""
        if self.predicate:
            return ((self.predicate, bool(span.low)),)
        if self.feature is None:
            return ()
        if self.codes:
            return (
                (Among(self.feature, tuple(sorted(self.codes[span.low : span.high + 1]))), True),
            )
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
        allowed = (lows >= 0) & (highs < self.size) & (widths > 0) & (widths < self.size)
        if not self.ordered:
            allowed &= np.minimum(widths, self.size - widths) <= MOST_NAMED
        if self.is_action:
            allowed &= widths <= MOST_ACTIONS
        return np.array([lows[allowed], highs[allowed]])


class Language:
    def __init__(
        self, trace: Trace, spells: Spells, groups: Sequence[Group], features: Sequence[int]
    ) -> None:
        self.spells = spells
        measures = scene_measures(trace.features)
        axes = [self._coded(trace.actions, None)]
        for index in features:
            values, feature = trace.states[:, index], trace.features[index]
            if feature.categories:
                axis = self._coded(values.astype(np.intp), index, feature.numbers)
            else:
                axis = self._numeric(values, index, measures.get(index))
            indirect = index in measures and measures[index].is_indirect(trace.states)
            axes.append(replace(axis, wordiness=1 + bool(groups) + 2 * indirect))
        for predicate in (predicate for group in groups for predicate in group.predicates):
            axes.append(Axis(predicate(trace.states).astype(np.int16), 2, predicate=predicate))
        self.axes = [axis for axis in axes if np.ptp(axis.bins)]
        self.action = 0 if self.axes and self.axes[0].is_action else None

    def holds(self, rule: Rule, rows: Rows) -> Mask:
        """Of each of these rows of the trace, whether the rule is true."""
        result = np.ones(len(rows), bool)
        for axis, low, high in rule:
            bins = self.axes[axis].bins[rows]
            result &= (low <= bins) & (bins <= high)
        return result

    def price(self, rule: Rule) -> float:
        """The log of how many rules as intricate there are: the evidence that luck may bring."""
        spans = sum(self.axes[s.axis].prices(np.array(s.low), np.array(s.high)) for s in rule)
        return float(spans + math.log(math.comb(len(self.axes), len(rule))))

    def brevity(self, axes: Collection[int]) -> float:
        """A condition must earn its words, and more so if it is not in the user's own."""
        return BREVITY ** sum(self.axes[axis].wordiness for axis in axes)

    def _numeric(self, values: Floats, feature: int, measure: SceneMeasure | None) -> Axis:
        if discrete := is_whole(values) and len(levels := np.unique(values)) <= MOST_LEVELS:
            digits = dict(round_cuts(levels, MOST_LEVELS))
        else:
            digits = dict(round_cuts(self._marks(values), 256))
            if measure and measure.kind != "count":
                digits = dict.fromkeys(measure.rounded(digits), 1)
        cuts = tuple(sorted(digits))
        bins = np.searchsorted(cuts, values, side="right").astype(np.int16)
        suspects = self._by_suspicion(bins, len(cuts) + 1)[-COARSE_BINS:] if discrete else []
        stated = tuple(digits[cut] for cut in cuts)
        return Axis(
            bins, len(cuts) + 1, feature, cuts=cuts, digits=stated, suspects=tuple(suspects)
        )

    def _marks(self, values: Floats) -> Floats:
        """Values to cut between: where steps are, where failed ones are, and evenly, for tails."""
        spells, shares = self.spells, np.linspace(0, 1, 65)
        failed = values[spells.rows[spells.failed[spells.of_step]]]
        every, failed = (np.unique(v[:: len(v) // 50_000 + 1]) for v in (values, failed))
        low, high = np.quantile(failed, [0.001, 0.999], method="nearest")
        even = every[
            np.searchsorted(every, low * (1 - shares) + high * shares).clip(max=len(every) - 1)
        ]
        return np.concatenate(
            [even, *(np.quantile(v, shares, method="nearest") for v in (every, failed))]
        )

    def _coded(self, values: Rows, feature: int | None, numbers: Floats | None = None) -> Axis:
        """Codes with no numbers go in order of suspicion, so that a span can take in several."""
        suspects = self._by_suspicion(values, values.max() + 1 if numbers is None else len(numbers))
        codes = suspects if numbers is None else np.argsort(numbers).tolist()
        places = np.argsort(codes)
        return Axis(
            places[values],
            len(codes),
            feature,
            codes=tuple(codes),
            suspects=tuple(places[suspects[-2 * COARSE_BINS :]].tolist()),
            ordered=numbers is not None,
        )

    def _by_suspicion(self, values: NDArray[np.signedinteger], size: int) -> list[int]:
        """The values, ending with those that failed spells meet most out of proportion."""
        spells = self.spells
        spell, value = np.divmod(np.unique(spells.of_step * size + values[spells.rows]), size)
        met = np.bincount(value, minlength=size)
        excess = np.bincount(value, spells.failed[spell] - spells.failed.mean(), size)
        order: list[int] = np.argsort(excess / np.sqrt(met + 1), kind="stable").tolist()
        return order
