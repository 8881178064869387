"""Shapley values: which subsets of the players to run, and the votes that their outputs give.

A hidden player takes its value from each of a few backgrounds in turn. The bias is the mean output
with every player hidden, and the votes add up to the rest, whether they are exact or sampled.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from policylens_common.patches import Indices
from policylens_server.models.contract import Doubles, Flags, Floats

# From what is shown, [subsets, backgrounds, players], and which backgrounds those are, to the
# outputs [n, subsets, backgrounds, outputs]. The last subset must show every player.
Play = Callable[[Flags, slice], Floats]
EVERY = slice(None)


class Attribution(NamedTuple):
    bias: Doubles  # [n, outputs]
    votes: Doubles  # [n, players, outputs]
    standard_errors: Doubles | None = None


class Estimator(ABC):
    subsets: int  # that meet each background, at most

    def __init__(self, players: int, backgrounds: int) -> None:
        self.players, self.backgrounds = players, backgrounds

    @abstractmethod
    def attribute(self, play: Play) -> Attribution: ...


class NoSubsets(Estimator):
    """Runs the input as it is, for a caller who needs no votes. All of the output is bias."""

    subsets = 1

    def attribute(self, play: Play) -> Attribution:
        shown = np.ones((1, self.backgrounds, self.players), np.bool_)
        bias = play(shown, slice(self.backgrounds)).mean((1, 2), np.float64)
        return Attribution(bias, np.zeros((len(bias), self.players, bias.shape[1])))


class AllSubsets(Estimator):
    """A subset's number has a bit for each player that it shows."""

    def __init__(self, players: int, backgrounds: int) -> None:
        super().__init__(players, backgrounds)
        self.subsets = 2**players
        numbers, bits = np.arange(self.subsets), 1 << np.arange(players)
        members = numbers[:, None] & bits > 0
        self._shown = members[:, None].repeat(backgrounds, 1)
        self._without = np.stack([numbers[~column] for column in members.T])
        self._with = self._without + bits[:, None]
        by_size = np.array([1 / (players * math.comb(players - 1, k)) for k in range(players)])
        self._weights = by_size[members.sum(1)[self._without]][:, None]
        self._mean = np.full(backgrounds, 1 / backgrounds)

    def attribute(self, play: Play) -> Attribution:
        worth = self._mean @ play(self._shown, EVERY).astype(np.float64)
        # Differences first, so that a player who changes nothing gets exactly 0.
        gains = worth.take(self._with, 1) - worth.take(self._without, 1)
        return Attribution(worth[:, 0], (self._weights @ gains)[:, :, 0])

    def twins(self, differs: Flags, players: Indices) -> Indices | None:
        """For each row, the first with the same input: hiding a feature may leave it as it was.

        `differs` is [n, backgrounds, features], and `players` has each feature's player.
        """
        changed = np.bitwise_or.reduce(differs * (1 << players), axis=2)
        if (changed == self.subsets - 1).all():
            return None
        subsets = np.arange(self.subsets)[:, None] & changed[:, None]
        subsets += np.arange(len(differs))[:, None, None] * self.subsets
        return np.ravel(subsets * self.backgrounds + np.arange(self.backgrounds))


class SampledOrders(Estimator):
    """Players are shown one by one, in random orders and in their reverses.

    Each order meets one background, not all of them, which buys many more orders for the same
    rows. Every background has equally many, so the sum stays exact.
    """

    def __init__(self, players: int, backgrounds: int, rows: int, rows_at_once: int) -> None:
        super().__init__(players, backgrounds)
        self.pairs = max(2, rows // (2 * backgrounds * (players - 1)))  # two give a standard error
        self.subsets = 2 + 2 * self.pairs * (players - 1)
        self.ranks = random_ranks(self.pairs, backgrounds, players)
        self._at_once = max(1, rows_at_once // self.subsets)

    def attribute(self, play: Play) -> Attribution:
        return average(self.sum_over(play, range(self.backgrounds)), self.backgrounds)

    def sum_over(self, play: Play, backgrounds: range) -> Attribution:
        """The sum of those backgrounds' biases, votes and variances."""
        total: list[Any] = [0.0, 0.0, 0.0]
        for start in backgrounds[:: self._at_once]:
            some = slice(start, min(start + self._at_once, backgrounds.stop))
            terms = play_orders(play, self.ranks[:, some], some)
            total = [so_far + term.sum(1) for so_far, term in zip(total, terms, strict=True)]
        return Attribution(*total)


def random_ranks(pairs: int, backgrounds: int, players: int) -> Indices:
    """Always the same, so that a state always gets the same votes."""
    return np.random.default_rng(0).random((pairs, backgrounds, players)).argsort(-1)


def play_orders(play: Play, ranks: Indices, backgrounds: slice) -> tuple[Doubles, Doubles, Doubles]:
    """By background: the bias [n, b, outputs], then votes and variances [n, b, players, outputs].

    `ranks` is [pairs, b, players]. Players of one rank are shown together, and each gets all that
    they gain.
    """
    pairs, count, players = ranks.shape
    steps = int(ranks.max()) + 1
    orders = np.concatenate([ranks, steps - 1 - ranks]).astype(np.int16)
    between = orders[:, None] < np.arange(1, steps, dtype=np.int16)[:, None, None]
    nobody = np.zeros((1, count, players), np.bool_)
    shown = np.concatenate([nobody, between.reshape(-1, count, players), ~nobody])
    outputs = play(shown, backgrounds)
    rows = outputs.reshape(len(outputs), -1, outputs.shape[-1])

    # The subset after so many steps of each order. All orders share the first and the last.
    subsets = np.arange(2 * pairs)[:, None] * (steps - 1) + np.arange(steps + 1)
    subsets[:, 0], subsets[:, -1] = 0, len(shown) - 1
    order, background = np.arange(2 * pairs)[:, None, None], np.arange(count)[:, None]
    before = rows.take(subsets[order, orders] * count + background, 1)
    after = rows.take(subsets[order, orders + 1] * count + background, 1)
    gains = np.subtract(after, before, dtype=np.float64)
    paired = (gains[:, :pairs] + gains[:, pairs:]) / 2
    return outputs[:, 0].astype(np.float64), paired.mean(1), paired.var(1, ddof=1) / pairs


def average(total: Attribution, backgrounds: int) -> Attribution:
    """From sums over the backgrounds of the bias, the votes and their variances."""
    bias, votes, variances = total
    assert variances is not None
    return Attribution(bias / backgrounds, votes / backgrounds, np.sqrt(variances) / backgrounds)
