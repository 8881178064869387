"""Searches for the least change to one feature, within its known range, that changes the action."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from policylens.v1.models_pb2 import PolicyFeature
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import Doubles, Flags, Floats

TRIED_VALUES = 65  # of a feature, in each of two passes
MOVE = 0.5  # of an amount's spread, which counts as a change


class Flip(NamedTuple):
    size: float  # in the feature's standard deviations
    feature: int
    new_value: float
    action: int
    amounts: tuple[float, float] | None  # if the action is one: what it is, and would be


def smallest_flip(
    features: Sequence[PolicyFeature],
    state: Doubles,
    scores_of: Callable[[Doubles], Floats],
    actions: ActionSpace,
    allowed: Flags,
    spreads: Sequence[float],
) -> Flip | None:
    """`scores_of` runs the policy on states [n, features]. There is a spread for each amount."""
    (scores,), amounts = scores_of(state[None]), slice(actions.amounts)
    best, least_moves = actions.choose(scores, allowed), [MOVE * one or np.inf for one in spreads]
    names = np.array(actions.names)  # those that share one are one action

    def nearest_flip(column: int, tried: Doubles) -> Flip | None:
        states = np.tile(state, (len(tried), 1))
        states[:, column] = tried
        new_scores = scores_of(states)
        chosen = actions.choose(new_scores, allowed)
        # By part. From 1 up, it has changed.
        changes = (names[chosen] != names[best]).astype(float)
        changes[:, amounts] = np.abs(new_scores[:, amounts] - scores[amounts]) / least_moves
        sizes = np.where((changes >= 1).any(1), np.abs(tried - state[column]), np.inf)
        if sizes[nearest := sizes.argmin()] == np.inf:
            return None
        action = int(chosen[nearest, changes[nearest].argmax()])
        moved = float(scores[action]), float(new_scores[nearest, action])
        size = float(sizes[nearest] / (features[column].std or 1))
        new_value = float(tried[nearest])
        return Flip(size, column, new_value, action, moved if action < actions.amounts else None)

    flips = []
    for column in np.flatnonzero(~np.isnan(state)).tolist():  # a hidden feature has no value
        feature = features[column]
        if feature.categories:
            flip = nearest_flip(column, np.array(feature.categories, np.float64))
        elif flip := nearest_flip(column, _between(feature.low, feature.high, feature)):
            gap = (feature.high - feature.low) / (TRIED_VALUES - 1)
            nearer = flip.new_value + np.clip(state[column] - flip.new_value, -gap, gap)
            finer = np.append(_between(nearer, flip.new_value, feature), flip.new_value)
            flip = nearest_flip(column, finer)
        if flip:
            flips.append(flip)
    return min(flips, default=None)


def _between(first: float, last: float, feature: PolicyFeature) -> Doubles:
    """Round values, so that the number in a sentence is the one that was run."""
    width = feature.high - feature.low
    decimals = 0 if feature.whole else 3 - int(np.floor(np.log10(width or 1)))
    values: Doubles = np.unique(np.linspace(first, last, TRIED_VALUES).round(decimals))
    return values
