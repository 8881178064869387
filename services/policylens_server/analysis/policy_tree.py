"""Cuts the state where the agent's actions and values differ.

A greedy tree wastes its few leaves on early mistakes. This search looks one cut ahead to choose
the leaf to split, and then moves every cut to where it now does best, given the cuts below it.
On a long trace it also starts again from other first cuts.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from policylens_server.analysis.amounts import spreads
from policylens_server.analysis.arrays import Floats, Mask, Rows
from policylens_server.analysis.binning import BinnedSteps
from policylens_server.analysis.tree import Fork, Tree, graft, paths

Cuts: TypeAlias = Fork[int] | None
Route: TypeAlias = tuple[tuple[int, bool], ...]

# A leaf scores 1 for each action it guesses rightly, less these weights times its squared errors.
ACTION_WEIGHT = 0.5
VALUE_WEIGHT = 0.02  # values have a variance of 1 here
AMOUNT_WEIGHT = 1.0  # shared by the parts of a continuous action, also of variance 1
RESTARTS = 6  # other first cuts that are tried, each on its own column
PREVIEW_STEPS, PREVIEW_NODES = 4000, 10
RESTART_MARGIN, RESTART_STEPS = 0.002, 20  # the lead that a restart needs: a share, and steps
TOLERANCE = 1e-6  # a gain this small is rounding error


@dataclass(frozen=True)
class Targets:
    """What a tree is to predict of each step."""

    policy: Floats  # [steps, actions]
    values: Floats  # [steps]
    amounts: Floats  # [steps, parts of a continuous action]
    real: Mask | None = None  # if some steps are made up: the others, which every leaf needs

    def take(self, rows: Rows) -> "Targets":
        real = None if self.real is None else self.real[rows]
        return Targets(self.policy[rows], self.values[rows], self.amounts[rows], real)


def grow_policy_trees(
    binned: BinnedSteps, targets: Targets, min_steps: int, max_nodes: int, max_height: int
) -> list[Tree]:
    """A tree of each size from one leaf up."""
    search = _Search(binned, targets, min_steps, max_height)
    trees = search.grow([None], max_nodes)
    margin = max(RESTART_MARGIN * len(targets.values), RESTART_STEPS)
    if len(trees) > 2 and len(targets.values) >= RESTART_STEPS / RESTART_MARGIN / 2:
        # Refining never undoes a poor first cut, so preview others on a sample of the steps.
        every = len(targets.values) // PREVIEW_STEPS or 1
        few = np.arange(0, len(targets.values), every)
        least = max(min_steps // every, 1)
        preview = _Search(binned.take(few), targets.take(few), least, max_height)
        nodes = min(max_nodes, PREVIEW_NODES)
        ends = [preview.grow([None, Fork(cut)], nodes) for cut in preview.first_cuts()]
        best = max(ends, key=lambda grown: preview.score(grown[-1]), default=[None])[-1]
        for index, restarted in enumerate(search.regrow(best, len(trees))):
            if search.score(restarted) > search.score(trees[index]) + margin:
                trees[index] = restarted
    return [binned.resolve(tree) for tree in trees]


def best_gains(binned: BinnedSteps, targets: Targets, routes: int) -> Floats:
    """For each column, the most it could gain anywhere in a greedy tree of `routes` leaves."""
    search = _Search(binned, targets, 1, routes)
    best = np.full(len(binned.bins), -np.inf)
    leaves: list[Route] = [()]
    for _ in range(routes):
        route = max(leaves, key=lambda leaf: search.gains(leaf).max())
        np.maximum.at(best, binned.column, search.gains(route))
        leaves.remove(route)
        leaves += _sides(route, _best(search.gains(route)))
    vars(search).clear()  # its caches refer back to it, which would keep every column in memory
    return best


def _sides(route: Route, cut: int) -> tuple[Route, Route]:
    return (*route, (cut, True)), (*route, (cut, False))


def _best(gains: Floats) -> int:
    """Of equally good cuts, the middle one leaves the widest margin for unseen states."""
    ties = np.flatnonzero(gains >= gains.max() - TOLERANCE)
    return int(ties[len(ties) // 2])


def _pruned(tree: Fork[int]) -> Iterator[Cuts]:
    """Each tree with one leaf fewer."""
    if tree.yes is None or tree.no is None:
        yield tree.yes or tree.no
    if tree.yes:
        yield from (Fork(tree.question, yes, tree.no) for yes in _pruned(tree.yes))
    if tree.no:
        yield from (Fork(tree.question, tree.yes, no) for no in _pruned(tree.no))


class _Search:
    def __init__(
        self, binned: BinnedSteps, targets: Targets, min_steps: int, max_height: int
    ) -> None:
        self.binned, self.min_steps, self.max_height = binned, min_steps, max_height
        policy, (steps, parts) = targets.policy, targets.amounts.shape
        numbers = np.column_stack([targets.values, targets.amounts])
        numbers = (numbers - numbers.mean(axis=0)) / spreads(numbers)
        sizes = [np.ones(steps)] if targets.real is None else [np.ones(steps), targets.real]
        # Summed over a leaf, these rows give its size, value, amounts and weight on each action.
        self.targets = np.vstack([*sizes, numbers.T, policy.T])
        self.real_size, self.first_action = len(sizes) - 1, len(sizes) + 1 + parts
        weights = [AMOUNT_WEIGHT / max(parts, 1)] * parts + [ACTION_WEIGHT] * policy.shape[1]
        self.weights = np.array([0] * len(sizes) + [VALUE_WEIGHT, *weights])
        self.price = binned.price * steps
        # A one-hot policy is kept as action numbers too, since counting those is quicker.
        certain = ((policy == 0) | (policy == 1)).all()
        self.taken = np.where(policy.any(1), policy.argmax(1), policy.shape[1]) if certain else None
        # Trees of neighbouring sizes share most of their routes.
        self.mask = functools.cache(self._mask)
        self.total = functools.cache(self._total)
        self.gains = functools.cache(self._gains)
        self.plan = functools.cache(self._plan)

    def grow(self, trees: list[Cuts], max_nodes: int) -> list[Cuts]:
        """Adds larger and larger trees to the list."""
        while len(trees) < max_nodes and (larger := self.extend(trees[-1])):
            trees.append(self.refine(larger))
        return trees

    def first_cuts(self) -> list[int]:
        """The best first cut of each of the best columns."""
        gains = self.gains(())
        ranked = np.argsort(-gains, kind="stable")[: np.isfinite(gains).sum()]
        firsts = np.unique(self.binned.column[ranked], return_index=True)[1]
        return [int(cut) for cut in ranked[np.sort(firsts)[:RESTARTS]]]

    def regrow(self, tree: Cuts, max_nodes: int) -> list[Cuts]:
        """A tree of each size, by pruning and growing one that was found on other steps."""
        trees = [self.refine(self.refine(tree))]
        while trees[0] is not None:
            trees.insert(0, self.refine(max(_pruned(trees[0]), key=self.score)))
        return self.grow(trees, max_nodes)[:max_nodes]

    def extend(self, tree: Cuts) -> Cuts:
        """The tree with one more leaf, or None if no cut gains anything."""
        route = max(paths(tree), key=self.plan)
        gain, cut = self.plan(route)
        return graft(tree, route, Fork(cut)) if gain > -np.inf else None

    def refine(self, tree: Cuts, route: Route = ()) -> Cuts:
        """Moves each cut, from the top down, to where it does best given the cuts below it."""
        if tree is None:
            return None
        yes, no = _sides(route, tree.question)
        if tree.yes is None and tree.no is None:
            moved = _best(self.gains(route))
        else:
            lead = self._step_scores(tree.yes, yes) - self._step_scores(tree.no, no)
            rows = np.flatnonzero(self.mask(route))
            moved = _best(self.binned.sums(rows, lead[None, rows])[0] - self.price)
        if moved != tree.question:
            tree = max(tree, Fork(moved, tree.yes, tree.no), key=lambda t: self.score(t, route))
            yes, no = _sides(route, tree.question)
        return Fork(tree.question, self.refine(tree.yes, yes), self.refine(tree.no, no))

    def _plan(self, route: Route) -> tuple[float, int]:
        """The best cut's gain per new leaf, alone or with the next on each side; and the cut."""
        gains = self.gains(route)
        cut = _best(gains)
        gain = float(gains[cut])
        later = sum(max(0.0, self.gains(side).max()) for side in _sides(route, cut))
        return max(gain, (gain + later) / 3), cut

    def _gains(self, route: Route) -> Floats:
        """What each cut would add at the end of the route, after its price."""
        rows = np.flatnonzero(self.mask(route))
        total = self.total(route)[:, None]
        yes = self._sums(rows)
        no = total - yes
        gains = self._fit(yes) + self._fit(no) - self._fit(total)
        smaller = np.minimum(yes[self.real_size], no[self.real_size])
        allowed = (smaller >= self.min_steps) & (gains > TOLERANCE)
        return np.where(allowed & (len(route) < self.max_height), gains - self.price, -np.inf)

    def _sums(self, rows: Rows) -> Floats:
        if self.taken is None:
            return self.binned.sums(rows, self.targets[:, rows])
        counts = self.binned.counts(
            rows, self.taken[rows], len(self.targets) - self.first_action + 1
        )
        numbers = self.binned.sums(rows, self.targets[1 : self.first_action, rows])
        return np.vstack([counts.sum(axis=0), numbers, counts[:-1]])

    def _mask(self, route: Route) -> Mask:
        if not route:
            return np.ones(self.targets.shape[1], bool)
        cut, answer = route[-1]
        return self.mask(route[:-1]) & (self.binned.answers(cut) == answer)

    def _total(self, route: Route) -> Floats:
        return self.targets @ self.mask(route)

    def _fit(self, sums: Floats) -> Floats:
        """The score of a leaf with these sums of `targets`, up to a constant for each step."""
        right = sums[self.first_action :].max(axis=0)
        return right + self.weights @ sums**2 / np.maximum(sums[0], 1)

    def score(self, tree: Cuts, route: Route = ()) -> float:
        if tree is None:
            total = self.total(route)
            return float(self._fit(total)) if total[self.real_size] >= self.min_steps else -np.inf
        yes, no = _sides(route, tree.question)
        price = float(self.price[tree.question])
        return self.score(tree.yes, yes) + self.score(tree.no, no) - price

    def _step_scores(self, tree: Cuts, route: Route) -> Floats:
        """What every step would score if it were sent down this branch, with its leaves fixed."""
        if tree is not None:
            yes, no = _sides(route, tree.question)
            sides = self._step_scores(tree.yes, yes), self._step_scores(tree.no, no)
            return np.where(self.binned.answers(tree.question), *sides)
        total = self.total(route)
        mean = total / max(total[0], 1)
        rates = 2 * self.weights * mean
        rates[0] = -self.weights @ mean**2
        rates[self.first_action + mean[self.first_action :].argmax()] += 1
        return rates @ self.targets
