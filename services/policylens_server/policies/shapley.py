"""Shapley values: which subsets of the players to run, and the votes that their outputs give.

A hidden player takes its value from each of a few backgrounds in turn. The bias is the mean output
with every player hidden, and the votes add up to the rest, whether they are exact or sampled.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]


class Attribution(NamedTuple):
    bias: Doubles  # [outputs]
    votes: Doubles  # [players, outputs]
    standard_errors: Doubles | None


class Subsets(ABC):
    # [subsets, backgrounds, players]. The first subset hides every player, and the last none.
    shown: NDArray[np.bool_]

    @property
    def rows(self) -> int:
        return math.prod(self.shown.shape[:2])

    @abstractmethod
    def attribute(self, outputs: Doubles) -> Attribution:
        """From the outputs [subsets, backgrounds, outputs] on `shown`."""


class AllSubsets(Subsets):
    def __init__(self, players: int, backgrounds: int) -> None:
        numbers, bits = np.arange(2**players), 1 << np.arange(players)
        members = numbers[:, None] & bits > 0
        self.shown = np.broadcast_to(members[:, None], (len(numbers), backgrounds, players))
        self._without = np.stack([numbers[~column] for column in members.T])
        self._with = self._without + bits[:, None]
        by_size = np.array([1 / (players * math.comb(players - 1, k)) for k in range(players)])
        self._weights = by_size[members.sum(1)[self._without]][:, None]
        self._mean = np.full(backgrounds, 1 / backgrounds)

    def attribute(self, outputs: Doubles) -> Attribution:
        worth = self._mean @ outputs
        # Differences first, so that a player who changes nothing gets exactly 0.
        gains = worth.take(self._with, axis=0) - worth.take(self._without, axis=0)
        return Attribution(worth[0], (self._weights @ gains)[:, 0], None)


class SampledOrders(Subsets):
    """Players are shown one by one, in random orders and in their reverses.

    Each order meets one background, not all of them, which buys many more orders for the same
    rows. Every background has equally many, so the sum stays exact.
    """

    def __init__(self, players: int, backgrounds: int, rows: int) -> None:
        pairs = max(2, rows // (2 * backgrounds * (players - 1)))  # two give a standard error
        ranks = np.random.default_rng(0).random((pairs, backgrounds, players)).argsort(-1)
        self._ranks = np.stack([ranks, players - 1 - ranks], 1)  # [pairs, 2, backgrounds, players]
        partial = self._ranks[:, :, None] < np.arange(1, players)[:, None, None]
        nobody = np.zeros((1, backgrounds, players), np.bool_)
        self.shown = np.concatenate([nobody, partial.reshape(-1, backgrounds, players), ~nobody])

    def attribute(self, outputs: Doubles) -> Attribution:
        pairs, _, backgrounds, players = self._ranks.shape
        chains = np.empty((pairs, 2, players + 1, *outputs.shape[1:]))
        chains[:, :, 0], chains[:, :, -1] = outputs[0], outputs[-1]
        chains[:, :, 1:-1] = outputs[1:-1].reshape(pairs, 2, players - 1, backgrounds, -1)
        by_rank = np.diff(chains, axis=2).swapaxes(2, 3)
        gains = np.take_along_axis(by_rank, self._ranks[..., None], 3).mean(1)
        variance = gains.var(0, ddof=1).mean(0) / (pairs * backgrounds)
        return Attribution(outputs[0].mean(0), gains.mean((0, 1)), np.sqrt(variance))


class NoSubsets(Subsets):
    """Runs the input as it is, for a caller who needs no votes. All of the output is bias."""

    def __init__(self, players: int) -> None:
        self.shown = np.ones((1, 1, players), np.bool_)

    def attribute(self, outputs: Doubles) -> Attribution:
        return Attribution(outputs[0, 0], np.zeros((self.shown.shape[2], outputs.shape[2])), None)
