"""Regions, however small, in which two agents differ completely.

A tree of ten regions has no room for one state in five hundred. So start from a cell in which the
agents differ, draw the tightest box around its steps, and widen it for as long as they still do.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.arrays import (
    Floats,
    Mask,
    Rows,
    States,
    information,
    is_whole,
    tally,
)
from policylens_server.analysis.binning import roundest
from policylens_server.analysis.compare.cells import find_cells
from policylens_server.analysis.tree import Among, Below, Path, Question, follows
from policylens_server.traces.trace import Feature

COMPLETE_GAP = 0.8  # the share of their actions that the two agents do not have in common
LEAST_EVIDENCE = 22.0  # in bits
ALIKE_COST = 4.0  # of a step where the agents agree, against 1 for a step where they differ
NEARLY_AS_GOOD = 0.95  # a side of a box is dropped or rounded if this share of its score stays
MIXED_CELL_TRUST = 0.6
SWAP_GAIN = 1.1  # times the evidence, for a box of swapped actions to be preferred
MOST_LOPSIDED = 10
MOST_SEEDS, MOST_MISSES = 30, 6  # the search stops after so many misses in a row

Answer = tuple[Question, bool]


@dataclass(frozen=True)
class PooledSteps:
    """The steps of two agents."""

    features: Sequence[Feature]
    states: States
    ids: Rows  # the same for equal states
    agents: Rows  # 0 or 1
    actions: Rows

    def counts(self, cells: Rows, rows: Mask | slice = slice(None)) -> Rows:
        """[cells, agents, actions]."""
        sides, width = (cells * 2 + self.agents)[rows], int(self.actions.max()) + 1
        return tally(sides, self.actions[rows], 2 * int(cells.max()) + 2, width).reshape(
            -1, 2, width
        )


def find_small_regions(steps: PooledSteps, columns: Rows) -> Iterator[Path]:
    """Those with the most evidence first. Only the features `columns` are cut to make the cells."""
    search, misses = _RegionSearch(steps, columns), 0
    for _ in range(MOST_SEEDS):
        if misses == MOST_MISSES or (seed := search.next_seed()) is None:
            return
        region = search.grow(seed)
        misses = 0 if region is not None else misses + 1
        if region is not None:
            yield region


class _RegionSearch:
    def __init__(self, steps: PooledSteps, columns: Rows) -> None:
        self.steps = steps
        cells, self.unexpected, self.erratic = find_cells(
            steps.states[:, columns], steps.ids, steps.agents, steps.actions
        )
        self.cells, counts = cells, steps.counts(cells)
        self.gaps, self.usual = _gaps(counts), counts.argmax(axis=2)
        self.shared, self.differs = counts.sum(axis=2).min(axis=1) > 0, self.gaps >= COMPLETE_GAP
        self.certain = _certain_differences(steps)
        self.seed_scores = self.differs * _evidence(counts) + np.bincount(cells, self.certain)
        # A cell of several states may straddle a boundary, with one agent's steps on each side.
        some_id = np.zeros(len(counts), np.intp)
        some_id[cells] = steps.ids
        mixed = np.bincount(cells, some_id[cells] != steps.ids) > 0
        self.trust = np.where(mixed, MIXED_CELL_TRUST, 1.0)
        self.free, self.tried = np.ones(len(cells), bool), np.zeros(len(cells), bool)

    def next_seed(self) -> int | None:
        untried = np.bincount(self.cells, ~self.tried) > np.bincount(self.cells) / 2
        seed = int((self.seed_scores * untried).argmax())
        return seed if self.seed_scores[seed] * untried[seed] else None

    def grow(self, seed: int) -> Path | None:
        """The region around a cell, if there is one. Its steps are then no longer free."""
        start = (self.cells == seed) & ~self.tried
        best, found = self._one_pair(seed, start)
        self.tried |= (self.cells == seed) | follows(found, self.steps.states)
        for own in (self.steps.agents == 0, self.steps.agents == 1):
            if (self.unexpected & own & start).any():
                evidence, path = self._swapped(own, start)
                if evidence > SWAP_GAIN * best:
                    best, found = evidence, path
        if best < LEAST_EVIDENCE:
            return None
        self.free &= ~follows(found, self.steps.states)
        self.tried |= ~self.free
        return found

    def _one_pair(self, seed: int, start: Mask) -> tuple[float, Path]:
        """A box in which each agent keeps to its action in the seed, and the evidence for it."""
        same = self.differs & (self.usual == self.usual[seed]).all(axis=1)
        score = np.where(same, 1.0, -ALIKE_COST * self.shared * (1 - self.gaps / 2))[self.cells]
        path = _widen(self.steps, start, score * self.free)
        inside = follows(path, self.steps.states) & self.free
        complete = _gaps(self.steps.counts(0 * self.cells, inside))[0] >= COMPLETE_GAP
        return self._evidence(inside) if complete else 0.0, path

    def _swapped(self, own: Mask, start: Mask) -> tuple[float, Path]:
        """A box in which one agent's actions are unexpected, even if the agents' shares match."""
        score = np.where(self.unexpected, 1, -ALIKE_COST / 2) * (own & self.free)
        path = _widen(self.steps, start, score)
        inside = follows(path, self.steps.states) & self.free
        complete = self.unexpected[inside & own].sum() >= COMPLETE_GAP * (inside & own).sum()
        # Far more of the other's steps mean that the box has spread to where only that one goes.
        shared = inside[~own].mean() <= MOST_LOPSIDED * inside[own].mean()
        # Among many noisy choices every action is unexpected, even in the other's own steps.
        steady = self.erratic[inside & ~own].sum() <= (inside & ~own).sum() / 2
        return self._evidence(inside) if complete and shared and steady else 0.0, path

    def _evidence(self, inside: Mask) -> float:
        counts = self.steps.counts(self.cells, inside)
        # By Wilks's theorem, chance saves half a nat for each further action in a shared cell.
        freedom = (counts.any(axis=1).sum(axis=1) - 1) * (counts.sum(axis=2).min(axis=1) > 0)
        bits = (_evidence(counts) - freedom / 2 / math.log(2)) @ self.trust
        return float(bits) + LEAST_EVIDENCE * bool(self.certain[inside].any())


def _gaps(counts: Rows) -> Floats:
    """The total variation distance between the agents' actions, or 0 where one never goes."""
    visits = counts.sum(axis=2, keepdims=True)
    shares = counts / np.maximum(visits, 1)
    return np.abs(shares[:, 0] - shares[:, 1]).sum(axis=1) / 2 * visits.all(axis=(1, 2))


def _evidence(counts: Rows) -> Floats:
    """The bits saved in predicting a cell's actions by knowing whose they are."""
    return information(counts.sum(axis=1)) - information(counts).sum(axis=1)


def _certain_differences(steps: PooledSteps) -> Mask:
    """The steps at which two deterministic agents differ: one visit by each proves it."""
    keys = steps.ids * 2 + steps.agents
    action = np.full(keys.max() + 2, -1)
    action[keys] = steps.actions
    repeats = [(steps.agents == side).sum() - (action[side::2] >= 0).sum() for side in (0, 1)]
    if min(repeats) < 100 or (action[keys] != steps.actions).any():
        return np.zeros(len(keys), bool)
    return (action[keys ^ 1] >= 0) & (action[keys ^ 1] != steps.actions)


def _widen(steps: PooledSteps, seed: Mask, score: Floats) -> Path:
    """Moves each side of the box around `seed` in turn, to maximise the sum of `score` in it."""
    states, sides = steps.states, list[Answer]()
    for index, feature in enumerate(steps.features):
        values = states[seed, index]
        if feature.categories:
            sides.append((Among(index, tuple(np.unique(values).astype(int).tolist())), True))
        else:
            top = math.nextafter(values.max(), math.inf)
            sides += [(Below(index, values.min()), False), (Below(index, top), True)]
    # Sides that exclude few steps are tried first, so the most informative ones are kept.
    sides.sort(key=lambda side: int((~follows((side,), states)).sum()))
    violations = sum((~follows((side,), states) for side in sides), np.zeros(len(states), np.intp))
    placed: list[Answer | None] = [*sides]
    # A side that is dropped too soon can keep the others from moving, so some rounds drop none.
    for may_drop in (False, False, True, False, True):
        for index, side in enumerate(sides):
            if old := placed[index]:
                violations -= ~follows((old,), states)
            new = placed[index] = _best_side(side, states, violations == 0, score, may_drop)
            if new:
                violations += ~follows((new,), states)
    return tuple(filter(None, placed))


def _best_side(
    side: Answer, states: States, rows: Mask, score: Floats, may_drop: bool
) -> Answer | None:
    """The best position for one side, among the `rows` inside the others. None if not needed."""
    question, answer = side
    assert isinstance(question, Below | Among)
    values, codes = np.unique(states[rows, question.feature], return_inverse=True)
    gains = np.bincount(codes, score[rows])
    moved: Question
    if len(values) < 2 or gains.max() <= 0:
        return None if may_drop and len(values) == 1 else side
    if isinstance(question, Among):
        best = gains[gains > 0].sum()
        moved = Among(question.feature, tuple(values[gains > 0].astype(int).tolist()))
    else:
        outwards = slice(None, None, 1 if answer else -1)
        values, totals = values[outwards], gains[outwards].cumsum()
        last = int(totals.argmax())
        if last == len(values) - 1:
            return None
        best = totals[last]
        if is_whole(values):
            cut = float(values[last]) + (0.5 if answer else -0.5)
        else:  # the roundest number that does nearly as well
            near = totals >= best - abs(best) * (1 - NEARLY_AS_GOOD)
            first, past = last, last + 1
            while first and near[first - 1]:
                first -= 1
            while past < len(values) - 1 and near[past]:
                past += 1
            cut = roundest(*sorted(values[[first, past]].tolist()))[0]
        moved = Below(question.feature, cut)
    return None if may_drop and gains.sum() >= NEARLY_AS_GOOD * best > 0 else (moved, answer)
