"""Searches for the least change to one feature, within its known range, that flips the action."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from policylens.v1.models_pb2 import PolicyFeature
from policylens_common.patches import Indices
from policylens_server.models.contract import Doubles

TRIED_VALUES = 65  # of a feature, in each of two passes


class Flip(NamedTuple):
    size: float  # in the feature's standard deviations
    feature: int
    new_value: float
    action: int


def smallest_flip(
    features: Sequence[PolicyFeature], state: Doubles, choose: Callable[[Doubles], Indices]
) -> Flip | None:
    """`choose` gives the action [n, parts] on each of some states [n, features]."""
    (best,) = choose(state[None])

    def nearest_flip(column: int, tried: Doubles) -> Flip | None:
        states = np.tile(state, (len(tried), 1))
        states[:, column] = tried
        chosen = choose(states)
        sizes = np.where((chosen != best).any(1), np.abs(tried - state[column]), np.inf)
        if sizes[nearest := sizes.argmin()] == np.inf:
            return None
        action = chosen[nearest][chosen[nearest] != best][0]
        size = sizes[nearest] / (features[column].std or 1)
        return Flip(float(size), column, float(tried[nearest]), int(action))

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
