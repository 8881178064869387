"""A beam search for rules that failed segments enter and good ones do not."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import zip_longest

import numpy as np

from policylens_server.analysis.arrays import Mask, Rows
from policylens_server.analysis.diagnosis.rules import Rule, Span
from policylens_server.analysis.diagnosis.scores import CAUSES, SYMPTOMS, Objective, Scorer

MOST_CONDITIONS = 5
BEAM, DEPTH, SEEDS = 6, 4, 4
MOST_AXES = 24
MOST_MOVES = 12
ODD = 0.5
ANYWHERE: Rule = frozenset()


class BeamSearch(Scorer):
    @cached_property
    def odd_steps(self) -> Rows:
        return np.flatnonzero(self.blame > ODD)

    @cached_property
    def axes(self) -> list[int]:
        """In a wide trace, the axes that score best alone, on all the steps or the odd ones."""
        axes = list(range(len(self.bins)))
        if len(axes) <= MOST_AXES:
            return axes
        rankings = [
            sorted(
                self._additions(ANYWHERE, steps, axes, objective, 1), key=lambda offer: -offer[0]
            )
            for steps, objective in (
                (self.everywhere, SYMPTOMS),
                (self.everywhere, CAUSES),
                (self.odd_steps, CAUSES),
            )
        ]
        in_turn = (offer for rank in zip_longest(*rankings) for offer in rank if offer)
        return list(dict.fromkeys([0, *(span.axis for _, (span,) in in_turn)]))[:MOST_AXES]

    def seeds(self, objective: Objective, odd_only: bool = False, depth: int = DEPTH) -> list[Rule]:
        """Good rules that differ from one another. The odd steps alone may outline a flaw."""
        start = self.odd_steps if odd_only else self.everywhere
        beam = [ANYWHERE]
        found: dict[Rule, float] = {}
        for _ in range(depth):
            level = {
                offer: score
                for rule in beam
                for score, offer in self._additions(rule, start, self.axes, objective, 2)
            }
            found |= level
            beam = self._varied(level, start, BEAM)
        return self._varied(found, start, SEEDS)

    def best_on(self, axis: int, objective: Objective) -> list[Rule]:
        """The best rule with one condition, on this axis, if failed segments meet any."""
        offers = self._additions(ANYWHERE, self.everywhere, [axis], objective, 1)
        return [self.polish(rule, objective, most=1) for _, rule in offers]

    def polish(self, rule: Rule, objective: Objective, most: int = MOST_CONDITIONS) -> Rule:
        """Moves, drops and adds conditions for as long as that helps."""
        best = float(objective.score(self.stats(rule)))
        for _ in range(MOST_MOVES):
            offers = []
            for span in rule:
                rest, spans = rule - {span}, self.space.axes[span.axis].around(span)
                offers += self._best(rest, self.inside(rest), span.axis, spans, objective, 1)
                if rest:
                    offers.append((float(objective.score(self.stats(rest))), rest))
            enough = best * 1.0001
            if len(rule) < most and all(score <= enough for score, _ in offers):
                offers += self._additions(rule, self.everywhere, self.axes, objective, 1)
            if all(score <= enough for score, _ in offers):
                break
            best, rule = max(offers, key=lambda offer: offer[0])
        return rule

    def _additions(
        self, rule: Rule, start: Rows, axes: list[int], objective: Objective, count: int
    ) -> Iterator[tuple[float, Rule]]:
        steps, used = self.inside(rule, start), {span.axis for span in rule}
        for axis in axes:
            if axis not in used:
                yield from self._best(
                    rule, steps, axis, self.space.axes[axis].coarse, objective, count
                )

    def _best(
        self, rule: Rule, steps: Rows, axis: int, spans: Rows, objective: Objective, count: int
    ) -> list[tuple[float, Rule]]:
        """The best of `spans` to add to a rule that is true of `steps`. No two of them overlap."""
        if not len(steps) or not spans.size:
            return []
        lows, highs = spans
        entries = self._first_steps(steps, axis, lows, highs)
        sums = np.ones(entries.shape[1], np.float32) @ self.terms.take(entries, axis=0)
        axes, size = self.space.axes, len(rule) + 1
        price = self.space.price(rule) + math.log((len(axes) - len(rule)) / size)
        prices = price + axes[axis].prices(lows, highs)
        used = [axis, *(span.axis for span in rule)]
        scores = objective.score(self.stats_of(sums.T.astype(np.float64), prices, used))
        scores[sums[:, 1] == 0] = -np.inf
        offers: list[tuple[float, Rule]] = []
        while len(offers) < count and scores[best := scores.argmax()] > -np.inf:
            span = Span(axis, int(lows[best]), int(highs[best]))
            offers.append((float(scores[best]), rule | {span}))
            scores[(lows <= span.high) & (highs >= span.low)] = -np.inf
        return offers

    def _first_steps(self, steps: Rows, axis: int, lows: Rows, highs: Rows) -> Rows:
        """[spans, segments]: the first of `steps` in each span, by a sparse table of minima."""
        edges, ends = np.unique(np.concatenate([lows, highs + 1]), return_inverse=True)
        starts, stops = ends.reshape(2, -1) + 1
        cells = np.searchsorted(edges, np.arange(self.space.axes[axis].size), side="right")
        segment = self.segment[steps]
        column = np.cumsum(np.diff(segment, prepend=segment[0]) != 0)
        height, width = len(edges) + 1, column[-1] + 1
        powers = np.log2(stops - starts).astype(np.intp)
        table = np.full((powers.max() + 1, height, width), len(self.everywhere), np.int32)
        flat_index = cells[self.bins[axis][steps]] * width + column
        np.minimum.at(table[0].ravel(), flat_index, steps.astype(np.int32))
        for power in range(powers.max()):
            half = 2**power
            np.minimum(table[power, :-half], table[power, half:], out=table[power + 1, :-half])
        return np.minimum(table[powers, starts], table[powers, stops - 2**powers])

    def _varied(self, scores: dict[Rule, float], start: Rows, count: int) -> list[Rule]:
        """The best few rules, skipping any that picks out nearly the same steps as one before."""
        kept: list[Rule] = []
        seen: list[Mask] = []
        for rule in sorted(scores, key=scores.__getitem__, reverse=True)[: 12 * count]:
            inside = np.zeros(len(self.everywhere), bool)
            inside[self.inside(rule, start)] = True
            if all(
                np.count_nonzero(inside & other) < 0.7 * np.count_nonzero(inside | other)
                for other in seen
            ):
                kept.append(rule)
                seen.append(inside)
                if len(kept) == count:
                    break
        return kept
