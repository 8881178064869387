"""One step of the physics, learnt from the good log, and how badly another log fits it.

Each feature has one equation. It gives the feature's change from the state, the action, some
products of those, and the changes of the features before it.
"""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from policylens_server.analysis.arrays import Floats, Rows, subsample
from policylens_server.analysis.check.logs import Log

GOOD_ROWS, SELECTION_ROWS = 12_000, 5_000
POOL, MOST_PRODUCTS, ROUNDS = 2_000, 80, 10  # products that are tried, and kept
USEFUL = 0.05  # of an equation's squared error, which a product must explain
WIDEST = 20  # standard deviations; a factor of a product is cut off there
FLOOR = 0.01  # of a feature's usual change; smaller errors all count alike
JUMPY = 0.2  # a feature that changes on fewer steps, such as a contact
GOOD_WEIGHT = 2_000  # the good log counts as at least so many steps
UNSEEN, TRUST = 1e-4, 0.03  # variances of inputs: along which nothing is known, and is assumed
ONE = -1  # as a factor of a term


class Fit(NamedTuple):
    misfits: Floats  # [equations]: the log of each one's error over the good log's
    weights: Floats  # [equations, terms + equations]: they turn a design into residuals


@dataclass(frozen=True)
class Dynamics:
    good: Log
    terms: Rows  # [terms, 3]: the columns that each is the product of
    targets: Rows  # the feature of each equation
    gram: Floats  # the good design's mean products, with outlying steps weighted down

    def only(self, terms: Rows, equations: Rows) -> "Dynamics":
        kept = np.r_[terms, len(self.terms) + equations]
        gram = self.gram[np.ix_(kept, kept)]
        return Dynamics(self.good, self.terms[terms], self.targets[equations], gram)

    def without(self, columns: Collection[int]) -> "Dynamics":
        terms = np.flatnonzero(~np.isin(self.terms, list(columns)).any(1))
        return self.only(terms, np.flatnonzero(~np.isin(self.targets, list(columns))))

    @cached_property
    def linear(self) -> "Dynamics":
        return self.only(np.flatnonzero(self.terms[:, 1] == ONE), np.arange(len(self.targets)))

    @cached_property
    def columns(self) -> list[int]:
        """Those that it reads, in the order of its linear terms."""
        return [c for c, other, _ in self.terms.tolist() if c != ONE and other == ONE]

    @cached_property
    def means(self) -> Floats:
        return self.good.values.mean(1)

    @cached_property
    def jumpy(self) -> Rows:
        """The equations of features that mostly stand still, and so have no usual change."""
        return np.flatnonzero(self.good.liveliness[self.targets] < JUMPY)

    @cached_property
    def weights(self) -> Floats:
        """As the good log alone has them."""
        return self._solve(self.gram, ridge=1e-5)

    @cached_property
    def slopes(self) -> Floats:
        """[2, equations, columns]: what a column's level, and its change, add to the residuals."""
        weights, count = self.linear.weights, 1 + len(self.columns)
        slopes = np.zeros((2, len(self.targets), len(self.good.names)))
        slopes[0][:, self.columns], slopes[1][:, self.targets] = (
            weights[:, 1:count],
            weights[:, count:],
        )
        return slopes

    @cached_property
    def good_design(self) -> Floats:
        return self.design(self.good, subsample(self.good.rows, SELECTION_ROWS))

    @cached_property
    def usual(self) -> Floats:
        return self.log_errors(typical(self.weights @ self.good_design), self.good_design)

    def design(self, log: Log, rows: Rows) -> Floats:
        """[terms + equations, rows]: each term, and then each equation's change."""
        now, change = log.steps(rows)
        spreads = self.good.spreads[:, None]
        if not log.chooses:
            now[log.features :] = now[log.features :].clip(*self._limits)
        inputs = np.vstack([(now - self.means[:, None]) / spreads, np.ones(len(rows))])
        design = np.vstack([inputs[self.terms[:, 0]], (change / spreads)[self.targets]])
        if len(products := np.flatnonzero(self.terms[:, 1] != ONE)):
            first, second, third = self.terms[products].T
            inputs = inputs.clip(-WIDEST, WIDEST)
            design[products] = inputs[first] * inputs[second] * inputs[third]
        return design

    def fit(self, log: Log, rows: Rows, alone: bool = False) -> Fit:
        """How well one physics can explain both `log` and the good one.

        The equations are fitted again, to both. So `log` settles what the good log leaves open:
        states that it never visits, and the effect of actions that follow from their states.
        `alone` fits them to `log` only, as for a world with a physics of its own.
        """
        design = self.design(log, rows)
        own = _gram(design, self.weights @ design)
        weight = min(1, len(rows) / GOOD_WEIGHT) * (100 if alone else 1)
        weights = self._solve(self.gram + weight * own, ridge=1e-7)
        lost = 0 if alone else np.maximum(_energy(weights, self.gram) - self._least_energy, 0)
        errors = np.sqrt(typical(weights @ design) ** 2 + lost / 2)
        return Fit(self.log_errors(errors, design) - self.usual, weights)

    def log_errors(self, errors: Floats, design: Floats) -> Floats:
        return self.relative(errors, motion(design[self._levels], design[len(self.terms) :]))

    def relative(self, errors: Floats, motions: Floats) -> Floats:
        """The logs of errors over how far the features move, so that shrinking one gains nothing.

        Jumps cannot be predicted, so a jumpy feature fits for as long as it mostly stands still.
        """
        sizes, liveliness = motions
        shares = errors / sizes + FLOOR
        shares[self.jumpy] = 1 + 20 * np.maximum(liveliness[self.jumpy] - 1.5 * JUMPY, 0)
        return np.log(shares)

    @cached_property
    def _levels(self) -> list[int]:
        """The term that is each equation's own feature."""
        return [1 + self.columns.index(target) for target in self.targets]

    @cached_property
    def _least_energy(self) -> Floats:
        return _energy(self.weights, self.gram)

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        """Where good actions pile up at a limit, the world is taken to cut off larger ones."""
        actions = self.good.values[self.good.features :]
        low, high = actions.min(1, keepdims=True), actions.max(1, keepdims=True)
        at_low, at_high = ((actions == end).mean(1, keepdims=True) > 0.005 for end in (low, high))
        return np.where(at_low, low, -np.inf), np.where(at_high, high, np.inf)

    def _solve(self, gram: Floats, ridge: float) -> Floats:
        """Row i of an inverse Cholesky factor regresses variable i on all before it."""
        from scipy.linalg import solve_triangular  # slow to load

        terms = len(self.terms)
        penalty = np.r_[np.full(terms, ridge), FLOOR**2 / 10 * self.gram.diagonal()[terms:] + 1e-12]
        factor = np.linalg.cholesky(gram + np.diag(penalty + 1e-11 * gram.diagonal()))
        ends = np.diag(factor.diagonal())[:, terms:]
        return solve_triangular(factor, ends, trans="T", lower=True, check_finite=False).T


def learn(good: Log) -> Dynamics:
    """Starts from linear equations, and adds the products that explain most of what is left."""
    terms = np.full((1 + len(good.names), 3), ONE)
    terms[1:, 0] = range(len(good.names))
    rows = subsample(good.rows, SELECTION_ROWS)
    dynamics = _estimated(Dynamics(good, terms, np.arange(good.features), np.empty(0)), rows)
    # Positions come after the speeds that they follow from, where their equations are exact.
    design = dynamics.design(good, rows)
    inputs, changes = design[: len(terms)], design[len(terms) :]
    slopes = np.linalg.lstsq(inputs @ inputs.T, inputs @ changes.T, rcond=1e-9)[0]
    unexplained = (changes - slopes.T @ inputs).var(1) / (changes.var(1) + 1e-12)
    dynamics = _estimated(replace(dynamics, targets=np.argsort(-unexplained, kind="stable")), rows)
    terms = np.vstack([terms, _useful_products(dynamics, rows)])
    dynamics = _estimated(replace(dynamics, terms=terms), subsample(good.rows, GOOD_ROWS))
    return replace(dynamics, gram=dynamics.gram + _assumed(dynamics))


def typical(residuals: Floats) -> Floats:
    """The size of each row, by a mean that a few collisions hardly move."""
    return np.sqrt(np.abs(residuals)).mean(-1) ** 2


def motion(levels: Floats, changes: Floats) -> Floats:
    """[2, features]: how far each moves in a step, and on what share of steps.

    Some of its spread keeps the first above 0.
    """
    return np.array([typical(changes) + 0.02 * levels.std(-1) + 1e-6, (changes != 0).mean(-1)])


def _step_weights(residuals: Floats) -> Floats:
    """As a Student-t likelihood weights steps. Their mean is 1."""
    sizes = np.abs(residuals)
    distances = ((sizes / (sizes.mean(1, keepdims=True) + 1e-9)) ** 2).mean(0)
    weights = 1 / (2 + distances)
    return weights / weights.mean()


def _gram(design: Floats, residuals: Floats) -> Floats:
    weighted = design * np.sqrt(_step_weights(residuals))
    return weighted @ weighted.T / design.shape[1]


def _energy(weights: Floats, gram: Floats) -> Floats:
    """Each equation's mean squared residual."""
    return ((weights @ gram) * weights).sum(1)


def _estimated(dynamics: Dynamics, rows: Rows) -> Dynamics:
    design = dynamics.design(dynamics.good, rows)
    dynamics = replace(dynamics, gram=design @ design.T / len(rows))
    for _ in range(2):
        dynamics = replace(dynamics, gram=_gram(design, dynamics.weights @ design))
    return dynamics


def _assumed(dynamics: Dynamics) -> Floats:
    """The products of a few made-up steps, in the directions that the good log never moves in.

    A linear controller's actions cannot be told apart from its states. Of the equations that then
    fit alike, these steps follow those with the least sum of absolute weights.
    """
    count = len(dynamics.terms)
    variances, directions = np.linalg.eigh(dynamics.gram[:count, :count])
    unseen, weights = directions[:, variances < UNSEEN], dynamics.weights.copy()
    for own in weights[:, :count]:
        for _ in range(20 if unseen.size else 0):  # reweighted least squares
            weighted = unseen.T / (np.abs(own) + 1e-6)
            own -= unseen @ np.linalg.solve(weighted @ unseen, weighted @ own)
    steps = np.vstack([unseen, -np.linalg.solve(weights[:, count:], weights[:, :count] @ unseen)])
    return TRUST * steps @ steps.T


def _pool(good: Log) -> Rows:
    """Products of two columns, and of three where those are few enough."""
    left_out = {feature for feature, _ in good.echoes}
    columns = [c for c in range(len(good.names)) if c not in left_out]
    pool = [(*pair, ONE) for pair in itertools.combinations_with_replacement(columns, 2)]
    if math.comb(len(columns) + 2, 3) + len(pool) <= POOL:
        pool += itertools.combinations_with_replacement(columns, 3)
    return np.array(pool)[subsample(np.arange(len(pool)), POOL)]


def _useful_products(linear: Dynamics, rows: Rows) -> Rows:
    """By orthogonal matching pursuit. Products extrapolate as physics does; most bases do not."""
    pool, design = _pool(linear.good), linear.design(linear.good, rows)
    residuals = linear.weights @ design
    roots = np.sqrt(_step_weights(residuals))
    bare = replace(linear, terms=pool, targets=linear.targets[:0])
    products = (bare.design(linear.good, rows) * roots).astype(np.float32)
    sizes, residuals = (products**2).sum(1), (residuals * roots).astype(np.float32)
    enough = len(rows) * (FLOOR / 2 * design[len(linear.terms) :].std(1)) ** 2 + 1e-9
    added, chosen = design[: len(linear.terms)] * roots, np.empty(0, np.intp)
    for _ in range(ROUNDS):
        lengths, directions = np.linalg.eigh(added @ added.T.astype(np.float64))
        real = lengths > 1e-8 * lengths[-1]
        basis = ((directions[:, real] / np.sqrt(lengths[real])).T @ added).astype(np.float32)
        products -= products @ basis.T @ basis
        residuals -= residuals @ basis.T @ basis
        energies = (residuals**2).sum(1) + enough
        lengths = (products**2).sum(1) + 1e-5 * sizes + 1e-9
        shares = (residuals @ products.T) ** 2 / lengths / energies[:, None]
        best = np.argsort(-shares.max(1), kind="stable")
        useful = shares.argmax(1)[best][shares.max(1)[best] > USEFUL]
        room = min(MOST_PRODUCTS, len(rows) // 30) - len(chosen)
        if not (new := list(dict.fromkeys(useful.tolist()))[:room]):
            break
        added, chosen = products[new].astype(np.float64), np.r_[chosen, new]
    return pool[chosen]
