"""Cuts the state where the agent's actions and values differ.

A greedy tree wastes its few leaves on early mistakes. This search looks one cut ahead to choose
the leaf to split, and then moves every cut to where it now does best, given the cuts below it.
"""

import functools
from typing import TypeAlias

import numpy as np

from policylens_server.caps.binning import BinnedSteps, Floats
from policylens_server.caps.expressions import Mask
from policylens_server.caps.tree import Fork, Tree, graft, paths

Cuts: TypeAlias = Fork[int] | None
Route: TypeAlias = tuple[tuple[int, bool], ...]

# A leaf earns 1 for each action it guesses rightly, less these weights times its squared errors.
ACTION_WEIGHT = 0.5
VALUE_WEIGHT = 0.02  # values have a variance of 1 here
NOTHING = 1e-6  # a gain this small is rounding error


def grow_policy_trees(
    binned: BinnedSteps,
    policy: Floats,
    values: Floats,
    min_steps: int,
    max_nodes: int,
    max_height: int,
) -> list[Tree]:
    """A tree of each size from one leaf up. `policy` is [steps, actions]."""
    search = _Search(binned, policy, values, min_steps, max_height)
    trees: list[Cuts] = [None]
    while len(trees) < max_nodes and (larger := search.extend(trees[-1])):
        trees.append(search.refine(larger))
    return [binned.resolve(tree) for tree in trees]


def best_gains(binned: BinnedSteps, policy: Floats, values: Floats, routes: int) -> Floats:
    """For each column, the most it could gain anywhere in a greedy tree of `routes` leaves."""
    search = _Search(binned, policy, values, 1, routes)
    best = np.full(len(binned.bins), -np.inf)
    leaves: list[Route] = [()]
    for _ in range(routes):
        route = max(leaves, key=lambda leaf: search.gains(leaf).max())
        np.maximum.at(best, binned.column, search.gains(route))
        leaves.remove(route)
        leaves += _sides(route, _best(search.gains(route)))
    return best


def _sides(route: Route, cut: int) -> tuple[Route, Route]:
    return (*route, (cut, True)), (*route, (cut, False))


def _best(gains: Floats) -> int:
    """Of equally good cuts, the middle one leaves the widest margin for unseen states."""
    ties = np.flatnonzero(gains >= gains.max() - NOTHING)
    return int(ties[len(ties) // 2])


class _Search:
    def __init__(
        self, binned: BinnedSteps, policy: Floats, values: Floats, min_steps: int, max_height: int
    ) -> None:
        self.binned, self.min_steps, self.max_height = binned, min_steps, max_height
        scaled = (values - values.mean()) / (values.std() if values.std() > 1e-12 else np.inf)
        # Summed over a leaf, these rows give its size, its value and its weight on each action.
        self.targets = np.vstack([np.ones(len(values)), scaled, policy.T])
        self.weights = np.array([0, VALUE_WEIGHT, *[ACTION_WEIGHT] * policy.shape[1]])
        self.price = binned.price * len(values)
        # Trees of neighbouring sizes share most of their routes.
        self.mask = functools.cache(self._mask)
        self.total = functools.cache(self._total)
        self.gains = functools.cache(self._gains)
        self.plan = functools.cache(self._plan)

    def extend(self, tree: Cuts) -> Cuts:
        """The tree with one more leaf, or None if no cut gains anything."""
        route = max(paths(tree), key=self.plan)
        gain, cut = self.plan(route)
        return graft(tree, route, Fork(cut)) if gain > -np.inf else None

    def refine(self, tree: Cuts, route: Route = ()) -> Cuts:
        if tree is None:
            return None
        yes, no = _sides(route, tree.question)
        if tree.yes is None and tree.no is None:
            moved = _best(self.gains(route))
        else:
            lead = self._earnings(tree.yes, yes) - self._earnings(tree.no, no)
            rows = np.flatnonzero(self.mask(route))
            moved = _best(self.binned.sums(rows, lead[None, rows])[0] - self.price)
        if moved != tree.question:
            tree = max(tree, Fork(moved, tree.yes, tree.no), key=lambda t: self._merit(t, route))
            yes, no = _sides(route, tree.question)
        return Fork(tree.question, self.refine(tree.yes, yes), self.refine(tree.no, no))

    def _plan(self, route: Route) -> tuple[float, int]:
        """The best cut, and its gain per new leaf, alone or with the two that would follow it."""
        gains = self.gains(route)
        cut = _best(gains)
        gain = float(gains[cut])
        later = sum(max(0.0, self.gains(side).max()) for side in _sides(route, cut))
        return max(gain, (gain + later) / 3), cut

    def _gains(self, route: Route) -> Floats:
        """What each cut would add at the end of the route, after its price."""
        rows = np.flatnonzero(self.mask(route))
        total = self.total(route)[:, None]
        yes = self.binned.sums(rows, self.targets[:, rows])
        no = total - yes
        gains = self._fit(yes) + self._fit(no) - self._fit(total)
        allowed = (np.minimum(yes[0], no[0]) >= self.min_steps) & (gains > NOTHING)
        return np.where(allowed & (len(route) < self.max_height), gains - self.price, -np.inf)

    def _mask(self, route: Route) -> Mask:
        if not route:
            return np.ones(self.targets.shape[1], bool)
        cut, answer = route[-1]
        result: Mask = self.mask(route[:-1]) & (self.binned.answers(cut) == answer)
        return result

    def _total(self, route: Route) -> Floats:
        return self.targets @ self.mask(route)

    def _fit(self, sums: Floats) -> Floats:
        """What a leaf with these sums of `targets` earns, up to a constant for each step."""
        result: Floats = sums[2:].max(axis=0) + self.weights @ sums**2 / np.maximum(sums[0], 1)
        return result

    def _merit(self, tree: Cuts, route: Route) -> float:
        if tree is None:
            total = self.total(route)
            return float(self._fit(total)) if total[0] >= self.min_steps else -np.inf
        yes, no = _sides(route, tree.question)
        price = float(self.price[tree.question])
        return self._merit(tree.yes, yes) + self._merit(tree.no, no) - price

    def _earnings(self, tree: Cuts, route: Route) -> Floats:
        """What every step would earn if it were sent down this branch, with its leaves fixed."""
        if tree is not None:
            yes, no = _sides(route, tree.question)
            answers = self.binned.answers(tree.question)
            return np.where(answers, self._earnings(tree.yes, yes), self._earnings(tree.no, no))
        total = self.total(route)
        mean = total / max(total[0], 1)
        rates = 2 * self.weights * mean
        rates[0] = -self.weights @ mean**2
        rates[2 + mean[2:].argmax()] += 1
        result: Floats = rates @ self.targets
        return result
