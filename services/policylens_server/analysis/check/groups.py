"""Columns that tend to be miswired together, by their names and by the physics."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from policylens_server.analysis.arrays import subsample
from policylens_server.analysis.check.dynamics import Dynamics
from policylens_server.analysis.check.logs import Log, are_numbered
from policylens_server.analysis.check.repairs import Columns

RATE_OF = 0.85  # a feature that correlates so with another's change is its speed


class Groups(NamedTuple):
    # Each may share one sign, scale or delay, such as a gyroscope's axes.
    together: list[Columns]
    # The columns of each term that has one for every part of the action, such as the joints'
    # angles. All are in the order of the parts.
    terms: list[Columns]
    speeds: list[Columns]  # each position, with its speed


def find_groups(dynamics: Dynamics) -> Groups:
    good = dynamics.good
    terms, actions = _terms(dynamics), tuple(good.actions)
    joints = list(zip(*terms, strict=True))
    driven = [(*joint, part) for joint, part in zip(joints, actions, strict=False)]
    speeds = _with_speeds(good)
    together = [*_by_name(good), *speeds, *terms, sum(terms, ()), *joints, *driven]
    groups = {tuple(sorted(group)) for group in [*together, actions] if len(group) > 1}
    return Groups(sorted(groups), terms, speeds)


def _by_name(log: Log) -> list[Columns]:
    """Those whose names begin or end alike. Without names, any three in a row may be a vector."""
    names = log.names[: log.features]
    if are_numbered(names):
        return [(first, first + 1, first + 2) for first in range(log.features - 2)]
    groups = defaultdict(list)
    for column, name in enumerate(names):
        words = tuple(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", name))
        for cut in range(1, len(words)):
            groups["begins", words[:cut]].append(column)
            groups["ends", words[cut:]].append(column)
    return [tuple(group) for group in groups.values()]


def _with_speeds(log: Log) -> list[Columns]:
    now, change = (part[: log.features] for part in log.steps(subsample(log.rows, 2000)))
    sides = [side - side.mean(1, keepdims=True) for side in (change, now + change / 2)]
    changes, levels = (side / (np.linalg.norm(side, axis=1)[:, None] + 1e-300) for side in sides)
    alike = np.abs(changes @ levels.T)
    pairs = enumerate(alike.argmax(1).tolist())
    return [(own, speed) for own, speed in pairs if own != speed and alike[own, speed] > RATE_OF]


def _terms(dynamics: Dynamics) -> list[Columns]:
    """Gives each part of the action the feature that it moves most, for as long as all have one."""
    from scipy.optimize import linear_sum_assignment  # slow to load

    good, linear = dynamics.good, dynamics.linear
    if good.chooses or len(good.actions) < 2:
        return []
    count = len(linear.terms)
    inputs = linear.gram[:count, :count] + 1e-5 * np.eye(count)
    slopes = np.linalg.solve(inputs, linear.gram[:count, count:])[1 + good.features :]
    effects = np.abs(slopes) / (np.linalg.norm(slopes, axis=0) + 1e-6)
    # Of features that a part has to itself, those that it moves more are its own.
    strengths = effects**4 * np.abs(slopes) / np.sqrt(linear.gram.diagonal()[count:] + 1e-12)
    free, terms = np.arange(len(linear.targets)), []
    while len(free) >= len(good.actions):
        parts, picked = linear_sum_assignment(np.sqrt(strengths[:, free]), maximize=True)
        if np.mean(effects[:, free[picked]].argmax(0) == parts) < 0.75:
            break
        terms.append(linear.targets[free[picked]])
        free = np.delete(free, picked)
    return [tuple(term) for term in np.sort(terms, axis=0).tolist()] if terms else []
