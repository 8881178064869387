"""Cells: groups of states so small that each of two agents acts in one way throughout."""

import heapq

import numpy as np

from policylens_server.analysis.binning import Floats
from policylens_server.analysis.caps.scores import entropy, tally
from policylens_server.analysis.expressions import Mask, States
from policylens_server.analysis.tree import Rows

MOST_LEAVES = 256
ROUGH_CUTS, FINE_CUTS = 32, 8192  # tried to choose a leaf's feature, and then to place its cut
LEAST_GAIN = 8.0  # in bits: about what the best of so many cuts gains by chance
MOSTLY = 0.95  # if this share of the steps are in shared states, no trees are needed


def state_ids(states: States) -> Rows:
    """The same number for equal states."""
    ids = np.zeros(len(states), np.intp)
    for column in states.T:
        values, codes = np.unique(column, return_inverse=True)
        kinds, ids = np.unique(ids * len(values) + codes, return_inverse=True)
        if len(kinds) == len(states):
            break
    return ids


def find_cells(states: States, ids: Rows, agents: Rows, actions: Rows) -> tuple[Rows, Mask]:
    """Each step's cell, and whether a deep tree of the other agent's would have acted otherwise.

    A state that both agents visit is a cell. Elsewhere, a cell is where their trees' leaves meet.
    """
    shared = tally(ids, agents, ids.max() + 1, 2).min(axis=1)[ids] > 0
    unexpected, meeting = np.zeros(len(ids), bool), np.zeros(len(ids), np.intp)
    if shared.mean() > MOSTLY:
        return ids, unexpected
    for own in (agents == 0, agents == 1):
        leaves = _leaves(states, actions, own)
        usual = tally(leaves[own], actions[own], MOST_LEAVES, actions.max() + 1).argmax(axis=1)
        unexpected |= ~own & (actions != usual[leaves])
        meeting = meeting * MOST_LEAVES + leaves
    # A flaw that swaps two actions is hard for its own agent's tree to find, but is one patch of
    # unexpected steps.
    meeting = meeting * MOST_LEAVES + _leaves(states, unexpected.astype(np.intp), agents >= 0)
    return np.unique(np.where(shared, ids, len(ids) + meeting), return_inverse=True)[1], unexpected


def _leaves(states: States, actions: Rows, own: Mask) -> Rows:
    """Each state's leaf in a greedy tree of the actions at the steps that are `own`."""
    leaves = np.zeros(len(states), np.intp)
    queue: list[tuple[float, int, int, float, Rows]] = []

    def consider(leaf: int, rows: Rows) -> None:
        leaves[rows] = leaf
        fitted = rows[own[rows]]
        taken = np.unique(actions[fitted], return_inverse=True)[1]
        if taken.any():
            rough = [_best_cut(column[fitted], taken, ROUGH_CUTS)[0] for column in states.T]
            feature = int(np.argmax(rough))
            gain, cut = _best_cut(states[fitted, feature], taken, FINE_CUTS)
            if gain >= LEAST_GAIN:
                heapq.heappush(queue, (-gain, leaf, feature, cut, rows))

    consider(0, np.arange(len(states)))
    for new in range(1, MOST_LEAVES):
        if not queue:
            break
        _, leaf, feature, cut, rows = heapq.heappop(queue)
        below = states[rows, feature] <= cut
        consider(leaf, rows[below])
        consider(new, rows[~below])
    return leaves


def _best_cut(values: Floats, actions: Rows, most_cuts: int) -> tuple[float, float]:
    """The gain in bits, and the largest value on the lower side."""
    cuts = np.unique(np.sort(values)[:: max(1, len(values) // most_cuts)])
    counts = tally(np.searchsorted(cuts, values), actions, len(cuts) + 1, actions.max() + 1)
    below = counts.cumsum(axis=0)
    sides = np.stack([below, below[-1] - below])
    bits = (entropy(sides) * sides.sum(axis=2)).sum(axis=0)  # the last is of no cut at all
    best = int(bits[:-1].argmin())
    return float(bits[-1] - bits[best]), float(cuts[best])
