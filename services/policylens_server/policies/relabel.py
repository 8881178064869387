"""What a policy on feature vectors would do in the states of a trace."""

from dataclasses import replace

import numpy as np

from policylens_server.models.contract import Doubles, Floats
from policylens_server.policies.games import Games
from policylens_server.policies.policy import Detail, Policy
from policylens_server.policies.trace_states import columns_for, values_of
from policylens_server.traces import ranges
from policylens_server.traces.trace import Action, Ending, Trace

GAMES_AT_ONCE = 1024


def relabel(policy: Policy, trace: Trace, odds: bool = False) -> Trace:
    """The trace with the policy's best actions in place of its own, and without their scores.

    With `odds`, a single choice keeps the policy's probabilities.
    """
    states = values_of(trace, slice(None), columns_for(policy.model, trace))
    ends = trace.endings != Ending.CONTINUES if policy.recurrent else np.ones(len(states), bool)
    scores = _scores(policy.actor, states, np.flatnonzero(ends))
    space = policy.actions
    taken = space.values(scores, space.choose(scores)).astype(np.float64)
    bare = replace(trace, probabilities=None, q_values=None, notes=())
    if space.amounts:
        names = [space.names[part.start] for part in space.parts]
        grouped = ranges.choose_ranges(names, taken, ranges.DEFAULT_RANGES)
        return ranges.with_amounts(bare, grouped, taken)
    if space.is_array:  # several choices, named as a trace's are
        seen, codes = np.unique(taken.astype(int), axis=0, return_inverse=True)
        names = [f"({', '.join(map(str, choices))})" for choices in seen.tolist()]
    else:
        names, codes = space.names, taken[:, 0].astype(np.intp)
        if odds:
            bare = replace(bare, probabilities=space.probabilities(scores).astype(np.float64))
    table = tuple(Action(number, name) for number, name in enumerate(names))
    return replace(
        bare, action_table=table, actions=codes, action_ranges=None, continuous_actions=None
    )


def _scores(policy: Policy, states: Doubles, last_rows: np.ndarray) -> Floats:
    """Plays the episodes side by side, the longest together. One that has ended stands still."""
    scores = np.empty((len(states), len(policy.actions.names)), np.float32)
    lengths = np.diff(last_rows, prepend=-1)
    order = np.argsort(lengths, kind="stable")
    for start in range(0, len(order), GAMES_AT_ONCE):
        episodes = order[start : start + GAMES_AT_ONCE]
        games, own_lengths = Games(policy, len(episodes)), lengths[episodes]
        for step in range(own_lengths.max()):
            running = step < own_lengths
            rows = last_rows[episodes] - np.maximum(own_lengths - 1 - step, 0)
            games.read_array(states[rows])
            scores[rows[running]] = games.step(Detail.ACTION).result().logits[running]
    return scores
