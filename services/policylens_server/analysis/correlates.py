"""Features that go with the agent's actions without causing them. No tree cuts on those."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from policylens_server.analysis.amounts import amounts_of, spreads
from policylens_server.analysis.arrays import Floats, Rows, States, means, subsample
from policylens_server.traces.trace import Ending, Trace

# The trace, with the actions that a model takes in its states in place of its own.
Relabel = Callable[[Trace], Trace]

STEPS = 4000  # that either test looks at
FEWEST_STEPS = 50
FEW_VALUES = 64
# The most of an echo's variance that the last action may leave unexplained. An amount may have
# been clipped before it was applied.
CHOICE_MISFIT, AMOUNT_MISFIT = 0.001, 0.1
OWN_PAST_MARGIN = 4  # the feature's own last value must leave this many times as much
UNUSED = 0.002  # of the actions, or of their variance, that shuffling an unused feature may change


def echoes(trace: Trace) -> set[int]:
    """The features that only repeat the last action, such as a motor's last command.

    A slow feature that drives the action follows the last one too, but its own past still better.
    """
    rows = subsample(np.flatnonzero(trace.endings == Ending.CONTINUES), STEPS)
    amounts, found = amounts_of(trace)[rows], set[int]()
    if len(rows) < FEWEST_STEPS:
        return found
    for index, column in enumerate(trace.states.T):
        before, after = column[rows], column[rows + 1]
        if not np.ptp(after):
            continue
        if amounts.size:
            misfit, most = _linear_misfit(amounts, after), AMOUNT_MISFIT
        else:
            misfit, most = _grouped_misfit(trace.actions[rows], after), CHOICE_MISFIT
        if misfit < most and _misfit_of_own_past(before, after) > OWN_PAST_MARGIN * misfit + 0.001:
            found.add(index)
    varying = np.count_nonzero(np.ptp(trace.states, axis=0))
    return found if len(found) < varying else set()  # a graph needs something to cut on


def _misfit_of_own_past(before: Floats, after: Floats) -> float:
    values, codes = np.unique(before, return_inverse=True)
    if len(values) <= FEW_VALUES:
        return _grouped_misfit(codes, after)
    return _linear_misfit(before[:, None], after)


def _linear_misfit(inputs: Floats, values: Floats) -> float:
    """The share of the values' variance that a line in the best one of `inputs` leaves."""
    scaled = (inputs - inputs.mean(axis=0)) / spreads(inputs)
    correlations = (values - values.mean()) / values.std() @ scaled / len(values)
    return float(1 - (correlations**2).max())


def _grouped_misfit(codes: Rows, values: Floats) -> float:
    return float((values - means(codes, values)[codes]).var() / values.var())


def unused_features(trace: Trace, relabel: Relabel) -> set[int]:
    """Those that hardly change the model's actions when they are shuffled between steps."""
    rng = np.random.default_rng(0)
    usual = relabel(trace)
    scale, found = spreads(amounts_of(usual)), set()
    for index in range(len(trace.features)):
        states = trace.states.copy()
        states[:, index] = rng.permutation(states[:, index])
        shuffled = relabel(replace(trace, states=states))
        if scale.size:  # two independent draws differ by twice the variance
            change = np.mean(((amounts_of(shuffled) - amounts_of(usual)) / scale) ** 2, 0).max() / 2
        else:
            change = np.mean(shuffled.actions != usual.actions)
        if change < UNUSED:
            found.add(index)
    return found


def mixed(states: States) -> States:
    """Each state with about half of its features taken from other states, one from each."""
    rng = np.random.default_rng(0)
    return np.where(rng.random(states.shape) < 0.5, rng.permuted(states, axis=0), states)
