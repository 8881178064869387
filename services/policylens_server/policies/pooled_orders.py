"""Sampled Shapley values in about half the rows, for one state of dozens of features.

Against any one background, most features hardly move the outputs. So the strongest third take a
step of each order alone, and the others share steps. A linear model, fitted to this state's own
gains, says how a shared step's gain divides.
"""

import numpy as np

from policylens_server.models.contract import Doubles
from policylens_server.policies.shapley import (
    Attribution,
    Estimator,
    Play,
    SampledOrders,
    average,
    play_orders,
    random_ranks,
)

PILOTS = 3  # backgrounds on which every feature steps alone, which measures its strength
NO_EFFECT = 1e-5  # of the strongest feature's gain, which is rounding error
FITS, FIT_RATE = 4, 0.7


class PooledOrders(Estimator):
    def __init__(self, orders: SampledOrders, moves: Doubles) -> None:
        """`moves` is [backgrounds, features]: the state less each background."""
        super().__init__(orders.players, orders.backgrounds)
        self.subsets, self._orders, self._moves = orders.subsets, orders, moves

    def attribute(self, play: Play) -> Attribution:
        orders, moves = self._orders, self._moves
        pilots, others = slice(PILOTS), slice(PILOTS, None)
        measured = play_orders(play, orders.ranks[:, pilots], pilots)
        effects = np.square(np.nan_to_num(measured[1][0], posinf=0, neginf=0)).sum((0, 2))
        if (moves.any(0) & (effects <= NO_EFFECT**2 * effects.max())).any():
            # That feature may be unused, or matter only now and then. Pooling would blur either.
            rest = orders.sum_over(play, range(PILOTS, self.backgrounds))
            sums = (pilot.sum(1) + more for pilot, more in zip(measured, rest, strict=True))
            return average(Attribution(*sums), self.backgrounds)

        strengths = np.square(moves) * effects / np.square(moves[pilots]).sum(0).clip(1e-300)
        steps = _step_by_rank(self.players)[(-strengths).argsort(1, "stable").argsort(1)]
        count = steps.max() + 1
        # Pairs are rotations of the first, so that each feature comes early, late and midway.
        turns = np.arange(orders.pairs)[:, None, None] * count // orders.pairs
        ranks = (random_ranks(1, self.backgrounds, count) + turns) % count
        pooled = play_orders(play, np.take_along_axis(ranks, steps[None], 2)[:, others], others)
        bias, gains, variances = (
            np.concatenate(terms, 1)[0] for terms in zip(measured, pooled, strict=True)
        )
        steps[pilots] = np.arange(self.players)
        votes, variances = _divide(gains, variances, steps, strengths, moves)
        sums = (term.sum(0, keepdims=True) for term in (bias, votes, variances))
        return average(Attribution(*sums), self.backgrounds)


def _step_by_rank(features: int) -> np.ndarray:
    """The step of the strongest feature, of the next, and so on. Weaker ones are more to a step."""
    alone, shared = features // 3, features // 7
    weakness = np.arange(features - alone) / (features - alone)
    steps = np.unique(np.floor(shared * weakness**0.6), return_inverse=True)[1]
    return np.concatenate([np.arange(alone), alone + steps])


def _divide(
    gains: Doubles, variances: Doubles, steps: np.ndarray, strengths: Doubles, moves: Doubles
) -> tuple[Doubles, Doubles]:
    """Each feature's own part of its step's gain, [backgrounds, features, outputs], with variance.

    It gets what the linear model predicts, and a share of what is left by its strength.
    """
    together = (steps[:, :, None] == steps[:, None]).astype(np.float64)
    moves, strengths = moves[..., None], strengths[..., None]
    shares = strengths / (together @ strengths).clip(1e-300)
    weights = shares * moves / (shares * moves**2).sum(0).clip(1e-300)
    slopes, left = np.zeros(gains.shape[1:]), gains
    for _ in range(FITS):
        slopes += FIT_RATE * (weights * left).sum(0)
        left = gains - together @ (moves * slopes)
    return moves * slopes + shares * left, shares**2 * variances + shares * (1 - shares) * left**2
