"""How well a policy reproduces its trace's actions, allowing for one that samples."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from policylens_common.patches import Indices
from policylens_server.models.contract import Doubles
from policylens_server.traces.trace import Action, Trace

# A choice must agree this share of the way from chance to what drawing by its own odds would give.
# The rest allows for exploration, as by ε-greedy.
ENOUGH = 2 / 3
CLOSE = 0.05  # of an amount's standard deviation: a smaller difference is rounding
ONE_SIDED = 0.7  # noise puts no more than half of the steps on one side of the policy's amount


class Taken(NamedTuple):
    """The trace's actions."""

    numbers: Doubles  # [steps, parts]
    table: tuple[Action, ...] = ()  # if it has one part, with a few values
    codes: Indices | None = None  # [steps], into `table`
    is_text: bool = False  # so its numbers may be only the reader's


class Agreement(NamedTuple):
    holds: bool  # if not, the policy plainly did not make the trace
    closeness: float  # 1 if it gives every action


def taken_in(trace: Trace) -> Taken | None:
    """None if it has no actions that can be compared."""
    if trace.continuous_actions is not None:
        return Taken(trace.continuous_actions)
    table = trace.action_table
    if not table:
        return None
    with suppress(ValueError):  # the parts of an action are named as `(0, 2)`
        numbers = np.array([action.name.strip("()").split(",") for action in table], np.float64)
        return Taken(numbers[trace.actions], table * (numbers.shape[1] == 1), trace.actions)
    if all(action.name.startswith("(") and ", " in action.name for action in table):
        return None
    numbers = np.array([[action.number] for action in table], np.float64)
    return Taken(numbers[trace.actions], table, trace.actions, is_text=True)


def compare_choice(odds: Doubles, taken: Doubles | Indices) -> Agreement:
    """`odds` is [steps, choices], and `taken` [steps]."""
    steps, chance = len(taken), 1 / odds.shape[1]
    agreed = float(np.mean(odds.argmax(1) == taken))
    least = chance + ENOUGH * (odds.max(1).mean() - chance)
    luck = 2 * math.sqrt(least * (1 - least) / steps)
    return Agreement(bool(agreed >= least - luck), agreed)


def match_names(chosen: Indices, codes: Indices, choices: int) -> Indices:
    """For each of a trace's named actions, a different choice: the one most often made with it."""
    counts = np.zeros((codes.max() + 1, max(choices, codes.max() + 1)))
    np.add.at(counts, (codes, chosen), 1)
    matched = np.zeros(len(counts), np.intp)
    for _ in matched:
        code, choice = np.unravel_index(counts.argmax(), counts.shape)
        matched[code] = choice
        counts[code], counts[:, choice] = -1, -1
    return matched


def compare_amounts(amounts: Doubles, taken: Doubles) -> Agreement:
    """Both are [steps, parts].

    Sampling leaves a step as likely above the policy's amount as below, whatever the size of the
    noise, and also once it is squashed or clipped. So this looks for misses that are one-sided:
    above, below, or inward or outward from the policy's highest and lowest amounts.
    """
    tolerance = CLOSE * np.maximum(amounts.std(0), taken.std(0)) + 1e-4 * np.abs(taken).max(0)
    sides = np.sign(taken - amounts) * (np.abs(taken - amounts) > tolerance + 1e-9)
    low, high = np.quantile(amounts, [1 / 3, 2 / 3], axis=0)
    ends = 1 * (amounts >= high) - (amounts <= low)
    outward = sides * ends
    samples = [*sides.T, outward[ends != 0]]
    samples += [part[own != 0] for part, own in zip(outward.T, ends.T, strict=True)]
    deviations = 3 + 0.3 * math.log(amounts.shape[1])  # more parts have more chances to look odd
    is_one_sided = any(
        np.mean(sample == side) > max(ONE_SIDED, 0.5 + deviations / 2 / math.sqrt(len(sample)))
        for sample in samples
        for side in (-1, 1)
        if len(sample)
    )
    return Agreement(not is_one_sided, float(np.mean(sides == 0)))
