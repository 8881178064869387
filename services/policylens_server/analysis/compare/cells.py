"""Cells: groups of states so small that each of two agents acts in one way throughout."""

import numpy as np

from policylens_server.analysis.arrays import Mask, Rows, States, ranks, tally

MOST_LEAVES = 256
LEAST_GAIN = 8.0  # in bits: about what the best cut gains by chance
MOSTLY = 0.95  # if this share of the steps are in shared states, no trees are needed


def find_cells(states: States, ids: Rows, agents: Rows, actions: Rows) -> tuple[Rows, Mask, Mask]:
    """Each step's cell, and whether a deep tree would have acted otherwise: the other agent's, and
    its own.

    A state that both agents visit is a cell. Elsewhere, a cell is a leaf of one agent's tree
    intersected with a leaf of the other's.
    """
    shared = tally(ids, agents, ids.max() + 1, 2).min(axis=1)[ids] > 0
    unexpected, erratic = np.zeros((2, len(ids)), bool)
    intersection = np.zeros(len(ids), np.intp)
    if shared.mean() > MOSTLY:
        return ids, unexpected, erratic
    inputs = ranks(states)
    for own in (agents == 0, agents == 1):
        leaves = _leaves(inputs, actions, own)
        usual = tally(leaves[own], actions[own], MOST_LEAVES, actions.max() + 1).argmax(axis=1)
        unexpected |= ~own & (actions != usual[leaves])
        erratic |= own & (actions != usual[leaves])
        intersection = intersection * MOST_LEAVES + leaves
    # Where a flaw swaps two actions, the flawed agent's tree may miss it. A tree of the unexpected
    # steps sees it as one patch.
    patches = _leaves(inputs, unexpected.astype(np.intp), agents >= 0)
    cells = np.where(shared, ids, len(ids) + intersection * MOST_LEAVES + patches)
    return np.unique(cells, return_inverse=True)[1], unexpected, erratic


def _leaves(inputs: Rows, actions: Rows, fitted: Mask) -> Rows:
    """Each state's leaf in a decision tree of the actions at the steps `fitted`."""
    from sklearn.tree import DecisionTreeClassifier  # slow to load

    tree = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=MOST_LEAVES,
        min_impurity_decrease=LEAST_GAIN / fitted.sum(),
        random_state=0,
    )
    tree.fit(inputs[fitted], actions[fitted])
    return np.unique(tree.apply(inputs), return_inverse=True)[1]
